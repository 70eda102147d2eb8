package state

import "github.com/cespare/xxhash/v2"

// Digest sums up a journal from the entry that raised it to format 2, and what applying it gave.
// Agents with the same entries and different digests hold different states. Before that entry it is zero.
type Digest uint64

func codeDigest(c *codec, d *Digest) { fixed64(c, (*uint64)(d)) }

// digest folds in an entry that has just been applied. Besides the results it takes the sizes that the
// state keeps anyway, which show a slip in commands that answer nothing.
func (s *State) digest(e Entry, results []Result) {
	c := &codec{buf: s.scratch[:0]}
	codeDigest(c, &s.Digest)
	fixed64(c, &e.sum)
	for _, r := range results {
		r.fold(c)
	}
	for _, size := range [...]int{
		len(s.Sessions), len(s.Topics), s.partitionCount, s.producerCount, len(s.Transactions), len(s.openTransactions),
		len(s.Objects), len(s.Garbage), s.unmergedExtents, len(s.Groups), s.groupBytes, len(s.Users), len(s.ACLs),
	} {
		num(c, &size)
	}
	s.Digest, s.scratch = Digest(xxhash.Sum64(c.buf)), c.buf
}
