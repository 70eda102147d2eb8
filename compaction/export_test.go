package compaction

const (
	ArrivalGrace = arrivalGrace
	PackFanIn    = packFanIn
	SegmentFanIn = segmentFanIn
)

var SealRound = (*Worker).sealRound
