package state

// groupState holds consumer groups and their offsets.
type groupState struct{}

func newGroupState() groupState { return groupState{} }

func groupCommands() commandTable { return commandTable{} }

// codeGroups is the groups' part of a checkpoint.
func (s *State) codeGroups(*codec) {}

// dropTopicOffsets forgets every group's offsets, pending ones too, in a deleted topic.
func (s *State) dropTopicOffsets(uint32) {}

// endPendingOffsets publishes or drops the offsets that a producer's transaction holds in a group.
// The group may not exist.
func (s *State) endPendingOffsets(group string, producerID int64, commit bool) {}
