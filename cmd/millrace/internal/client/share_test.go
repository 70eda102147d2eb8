package client

import "testing"

func TestAShareGroupIsUsedAndLookedAfter(t *testing.T) {
	s := newShell(t)
	s.ok("topic create jobs --partitions 1")
	s.typing("a\nb\nc\n").ok("produce jobs")
	contains(t, squeeze(s.ok("group config workers --set share.auto.offset.reset=earliest")), "share.auto.offset.reset earliest group")
	s.fails(1, "group config workers --set share.auto.offset.reset=never", "by_duration")
	s.prints("consume jobs --share workers --max 2", "a", "b")
	contains(t, squeeze(s.ok("group describe workers")), "Type: share", "Lag: 1", "jobs 0 2 3 1")
	contains(t, squeeze(s.ok("group list")), "workers Empty share")
	s.prints("consume jobs --share workers --max 1", "c")
	s.ok("group reset workers --to earliest --yes")
	s.prints("consume jobs --share workers --max 1", "a")
	s.ok("group delete workers --yes")
	s.ok("topic delete jobs --yes")
}
