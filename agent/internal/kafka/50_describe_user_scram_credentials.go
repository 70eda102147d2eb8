package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/metadata/state"
)

// No list of users, or an empty one, means all.

func serveDescribeUserSCRAMCredentials(ctx context.Context, c *Call, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	if why := c.mayManage(ctx, opDescribe); why.failed() {
		resp.ErrorCode, resp.ErrorMessage = why.fields()
		return resp
	}
	asked := map[string]int{}
	for _, u := range req.Users {
		asked[u.Name]++
	}
	c.Journal.View(func(s *state.State) {
		names := slices.Sorted(maps.Keys(asked))
		if len(names) == 0 {
			names = slices.Sorted(maps.Keys(s.Users))
		}
		for _, name := range names {
			out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
			switch user := s.Users[name]; {
			case asked[name] > 1:
				out.ErrorCode, out.ErrorMessage = fail(kerr.DuplicateResource, "the request names this user more than once").fields()
			case user == nil:
				out.ErrorCode, out.ErrorMessage = fail(kerr.ResourceNotFound, "there is no such user").fields()
			default:
				for _, mechanism := range slices.Sorted(maps.Keys(user.Credentials)) {
					out.CredentialInfos = append(out.CredentialInfos,
						kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: mechanism, Iterations: user.Credentials[mechanism].Iterations})
				}
			}
			resp.Results = append(resp.Results, out)
		}
	})
	return resp
}
