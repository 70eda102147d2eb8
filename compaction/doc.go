// Package compaction looks after stored data: it merges intake objects into packs, seals partitions
// into segments, applies retention and key compaction, and collects garbage once the backup allows.
// It is not offered to outside programs and may change in any release; what it stores may not.
//
// Every step writes new objects and then appends one command, which the state machine checks. So any
// step may be cut short, come late or be done twice. Leases only keep agents from doubling work.
package compaction
