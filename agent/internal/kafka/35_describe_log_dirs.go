package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata/state"
)

// Tools ask every broker and add the answers up, so an agent answers for its own slots. A size is that
// of the batches as consumers get them. The bucket has no size, so total and usable bytes are unknown.

// logDirectory is the name of the one "directory". Tools expect an absolute path.
const logDirectory = "/bucket"

func serveDescribeLogDirs(ctx context.Context, c *Call, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	if question, asks := tagged.Report.Value(&req.UnknownTags); asks {
		return serveReport(ctx, c, req, question)
	}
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
