package state

import "cmp"

// ReplaceUnder is Replace for a segment that lies under another name than its topic's, which is too long for a folder.
type ReplaceUnder struct {
	Replace
	Topic string
}

func (*ReplaceUnder) kind() commandKind { return kindReplaceUnder }

func (r *ReplaceUnder) code(c *codec) {
	r.Replace.code(c)
	text(c, &r.Topic)
}

func (r *ReplaceUnder) apply(s *State) Result {
	if r.Object.Kind != Segment {
		return refuse(InvalidRequest)
	}
	result := r.Replace.apply(s)
	if result.Refusal == "" {
		cmp.Or(s.Objects[r.Object], s.Garbage[r.Object]).Path.Topic = r.Topic
	}
	return result
}
