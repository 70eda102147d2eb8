package state

import (
	"maps"
	"reflect"

	"github.com/millrace/millrace/internal/format"
)

// Command is one change to the state. Commands are pointers to this package's structs.
type Command interface {
	kind() commandKind
	code(*codec)
	// apply returns a refusal only if it changed nothing.
	apply(*State) Result
}

// commandKind names a command in the journal. A number is never reused. Each subject has a range:
// 1 to 29 here, 30 to 59 groups, 60 to 79 and 100 to 119 storage, 80 to 99 access, 120 to 129 slots,
// 160 to 179 quotas, 200 to 209 copies, 210 to 219 undo, 220 to 229 tables, 230 to 234 logins.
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
	kindRaiseFormat
	kindRememberFlag
)

// commandType is what is known of all commands of one kind.
type commandType struct {
	from format.Version
	// blank makes an empty one, to read into.
	blank func() Command
}

type commandTable map[commandKind]commandType

// since is a commandTable's entry for T, which exists from this format on.
func since[T any, P interface {
	*T
	Command
}](from format.Version) commandType {
	return commandType{from, func() Command { return P(new(T)) }}
}

// NameOf returns the name of a command's type.
func NameOf(command Command) string { return reflect.TypeOf(command).Elem().Name() }

var commands = func() commandTable {
	all := commandTable{
		kindProduce:                since[Produce](format.V1),
		kindCreateTopic:            since[CreateTopic](format.V1),
		kindDeleteTopic:            since[DeleteTopic](format.V1),
		kindGrowTopic:              since[GrowTopic](format.V1),
		kindAlterConfigs:           since[AlterConfigs](format.V1),
		kindDeleteRecords:          since[DeleteRecords](format.V1),
		kindNewProducer:            since[NewProducer](format.V1),
		kindExpireProducers:        since[ExpireProducers](format.V1),
		kindInitTransactions:       since[InitTransactions](format.V1),
		kindAddToTransaction:       since[AddToTransaction](format.V1),
		kindEndTransaction:         since[EndTransaction](format.V1),
		kindTimeOutTransaction:     since[TimeOutTransaction](format.V1),
		kindExpireTransactionalIDs: since[ExpireTransactionalIDs](format.V1),
		kindEndSessions:            since[EndSessions](format.V1),
		kindMarkTime:               since[MarkTime](format.V1),
		kindForgetProducers:        since[ForgetProducers](format.V2),
		kindForgetTransactionalIDs: since[ForgetTransactionalIDs](format.V2),
		kindRaiseFormat:            since[RaiseFormat](format.V2),
		kindRememberFlag:           since[RememberFlag](format.V2),
	}
	maps.Copy(all, groupCommands())
	maps.Copy(all, storageCommands())
	maps.Copy(all, queueCommands())
	maps.Copy(all, schemaCommands())
	maps.Copy(all, accessCommands())
	maps.Copy(all, quotaCommands())
	maps.Copy(all, ownershipCommands())
	maps.Copy(all, copyCommands())
	maps.Copy(all, undoCommands())
	maps.Copy(all, loginCommands())
	maps.Copy(all, tableCommands())
	return all
}()
