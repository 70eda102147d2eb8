package console

import (
	"net/http"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
)

// cost gives all parts at once, since their order hangs on the prices that the browser keeps.
func (c *Console) cost(call *call) (any, error) {
	if !call.mayHave(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
		return nil, refuse(http.StatusForbidden, "cost needs DESCRIBE on the cluster")
	}
	return c.Meter.Split(call.Context(), call.text("by") == "prefix", call.seesTopic)
}
