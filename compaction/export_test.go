package compaction

const (
	ArrivalGrace = arrivalGrace
	PackFanIn    = maxFanIn / 4
	SegmentFanIn = segmentFanIn
)

// Visits returns how many partitions retention looks at.
func Visits(w *Worker) (n int) {
	w.visitDue(&w.retentionAgenda, func(v view) {
		n++
		v.retainedFrom()
	})
	return n
}

var SealRound = (*Worker).sealRound
