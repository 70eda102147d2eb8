// Package metadata keeps the state machine of package state in step with a journal in etcd, and holds
// an agent's session and partition leases. It is not offered to outside programs and may change in any
// release; what it stores may not.
//
// Keys, below the cluster's prefix:
//
//	live/top/cluster                 JSON: id, incarnation, and the entry count at which that began
//	live/top/head                    touched by every append, so its version counts the entries
//	live/top/manifest                JSON: which pages are the checkpoint
//	live/top/backup                  from format 2: the place up to which the backup holds the journal
//	live/questions/<writer>          for a moment: a joining agent asks if others see its probe. Tied to its lease
//	live/journal/<writer>/<counter>  an entry
//	live/roster/agents/<writer>      JSON: a Member. Tied to the session's lease
//	live/roster/slots/<slot>         a partition lease. Tied to its holder's lease
//	identity                         JSON: what tells this etcd from a restored one. From format 2, or once it has been restored
//	tenant                           the writer that last started alone while others may have been away
//	counters/<writer>                the counter of the session's last entry. Tied to its lease
//	luggage/<writer>/<counter>       from format 2: the bytes of that entry's quick flush, until the bucket has them
//	reports/<writer>                 an agent's current load, for the console. Tied to its lease
//	checkpoints/<attempt>/<index>    a checkpoint, zstd-compressed and cut into pages
package metadata
