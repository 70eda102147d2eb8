package admin

import (
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/metadata/state"
)

// PartitionSize is a partition's.
func PartitionSize(p *state.Partition) report.Size {
	return report.Size{Records: p.End - p.Start, AtMost: p.HasGaps(), Bytes: p.Bytes(), StoredBytes: p.StoredBytes()}
}

// TopicSize adds up its partitions'. Entries may be applied whenever it calls pause.
func TopicSize(t *state.Topic, pause func()) (size report.Size) {
	for _, p := range t.Partitions {
		size.Add(PartitionSize(p))
		pause()
	}
	size.AtMost = size.AtMost || t.Internal()
	return size
}
