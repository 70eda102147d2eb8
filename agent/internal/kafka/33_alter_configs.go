package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
)

// AlterConfigs replaces all of a resource's settings: one that it leaves out goes back to its default.

func serveAlterConfigs(ctx context.Context, c *Call, req *kmsg.AlterConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterConfigsResponse)
	edits := make([]configEdit, len(req.Resources))
	for i, r := range req.Resources {
		edits[i] = configEdit{kind: r.ResourceType, name: r.ResourceName, Edit: admin.Edit{Reset: true}}
		for _, config := range r.Configs {
			edits[i].Changes = append(edits[i].Changes, admin.Change{Name: config.Name, Value: config.Value})
		}
	}
	for i, why := range editConfigs(ctx, c, edits, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: edits[i].kind, ResourceName: edits[i].name, ErrorCode: why.code, ErrorMessage: why.message,
		})
	}
	return resp
}
