// Package backup holds what lets a cluster be rebuilt from its bucket alone: the nameplate that says
// whose bucket it is, the chain of copies of the journal with its writer, and recovery.
package backup
