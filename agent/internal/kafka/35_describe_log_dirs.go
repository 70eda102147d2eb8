package kafka

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/costtag"
	"github.com/millrace/millrace/metadata/state"
)

// Tools ask every broker and add the answers up, so an agent answers for its own slots. A size is that
// of the batches as consumers get them. The bucket has no size, so total and usable bytes are unknown.
// A tagged field of our own asks for the whole cluster's bill.

// logDirectory is the name of the one "directory". Tools expect an absolute path.
const logDirectory = "/bucket"

func serveDescribeLogDirs(ctx context.Context, c *Call, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = logDirectory
	if why := c.mayManage(ctx, opDescribe); why == noEtcd {
		dir.ErrorCode = kerr.KafkaStorageError.Code
		resp.Dirs = append(resp.Dirs, dir)
		return resp
	} else if why.failed() {
		resp.ErrorCode = why.code
		return resp
	}
	if by := costtag.In(&req.UnknownTags); by != nil {
		bill, err := c.Meter.Split(ctx, string(by) == costtag.ByPrefix, c.seesTopic)
		if err != nil {
			resp.ErrorCode = kerr.KafkaStorageError.Code
			return resp
		}
		encoded, _ := json.Marshal(bill) // its numbers are finite
		resp.UnknownTags.Set(costtag.Tag, encoded)
	}
	asked := map[string][]int32{}
	for _, t := range req.Topics {
		asked[t.Topic] = append(asked[t.Topic], t.Partitions...)
	}
	for _, indexes := range asked {
		slices.Sort(indexes)
	}
	c.walk(func(s *state.State) {
		for _, t := range s.Topics {
			out := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
			for i, p := range t.Partitions {
				c.pause()
				_, named := slices.BinarySearch(asked[t.Name], int32(i))
				if (named || req.Topics == nil) && c.owns(state.PartitionID{Topic: t.Number, Index: int32(i)}.Slot()) {
					out.Partitions = append(out.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(i), Size: p.Bytes()})
				}
			}
			if len(out.Partitions) > 0 {
				dir.Topics = append(dir.Topics, out)
			}
		}
	})
	resp.Dirs = append(resp.Dirs, dir)
	return resp
}
