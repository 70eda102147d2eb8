package state

import "maps"

// Command is one change to the state. Commands are pointers to this package's structs.
type Command interface {
	kind() commandKind
	code(*codec)
	// apply returns a refusal only if it changed nothing.
	apply(*State) Result
}

// commandKind names a command in the journal. A number is never reused. Each subject has a range:
// 1 to 29 here, 30 to 59 groups, 60 to 79 storage, 80 to 99 access.
type commandKind uint8

const (
	kindProduce commandKind = 1 + iota
	kindCreateTopic
	kindDeleteTopic
	kindGrowTopic
	kindAlterConfigs
	kindDeleteRecords
	kindNewProducer
	kindExpireProducers
	kindInitTransactions
	kindAddToTransaction
	kindEndTransaction
	kindTimeOutTransaction
	kindExpireTransactionalIDs
	kindEndSessions
	kindMarkTime
)

// commandTable makes an empty command of each kind, to read into.
type commandTable map[commandKind]func() Command

// blank is a commandTable's entry for T.
func blank[T any, P interface {
	*T
	Command
}]() Command {
	return P(new(T))
}

var commands = func() commandTable {
	all := commandTable{
		kindProduce:                blank[Produce],
		kindCreateTopic:            blank[CreateTopic],
		kindDeleteTopic:            blank[DeleteTopic],
		kindGrowTopic:              blank[GrowTopic],
		kindAlterConfigs:           blank[AlterConfigs],
		kindDeleteRecords:          blank[DeleteRecords],
		kindNewProducer:            blank[NewProducer],
		kindExpireProducers:        blank[ExpireProducers],
		kindInitTransactions:       blank[InitTransactions],
		kindAddToTransaction:       blank[AddToTransaction],
		kindEndTransaction:         blank[EndTransaction],
		kindTimeOutTransaction:     blank[TimeOutTransaction],
		kindExpireTransactionalIDs: blank[ExpireTransactionalIDs],
		kindEndSessions:            blank[EndSessions],
		kindMarkTime:               blank[MarkTime],
	}
	maps.Copy(all, groupCommands())
	maps.Copy(all, storageCommands())
	maps.Copy(all, accessCommands())
	return all
}()

// Result is what applying a command gave. Each command says which fields it fills.
type Result struct {
	Refusal   Refusal
	Duplicate bool
	Offset    int64
	Timestamp int64
	Number    uint64
	Producer  Producer
	// Parts holds a result for each part of a command whose parts succeed or fail on their own.
	Parts []Result
}

func refuse(r Refusal) Result { return Result{Refusal: r} }
