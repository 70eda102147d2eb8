// Package errcode puts the state machine's refusals in Kafka's terms.
package errcode

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/metadata/state"
)

var codes = map[state.Refusal]*kerr.Error{
	state.InvalidRequest:          kerr.InvalidRequest,
	state.OverCap:                 kerr.PolicyViolation,
	state.Outdated:                kerr.InvalidUpdateVersion,
	state.OffsetOutOfRange:        kerr.OffsetOutOfRange,
	state.UnknownPartition:        kerr.UnknownTopicOrPartition,
	state.TopicExists:             kerr.TopicAlreadyExists,
	state.TopicNameCollides:       kerr.InvalidTopicException,
	state.InvalidPartitions:       kerr.InvalidPartitions,
	state.OutOfOrderSequence:      kerr.OutOfOrderSequenceNumber,
	state.SequenceInDoubt:         kerr.NotEnoughReplicas,
	state.StaleProducerEpoch:      kerr.InvalidProducerEpoch,
	state.InvalidTransactionState: kerr.InvalidTxnState,
	state.UnknownTransactionalID:  kerr.InvalidProducerIDMapping,
	state.OtherTransactionOpen:    kerr.ConcurrentTransactions,
	state.ProducerFenced:          kerr.ProducerFenced,
	state.NotAttempted:            kerr.OperationNotAttempted,
	state.ObjectNotAdmitted:       kerr.KafkaStorageError,
	state.IllegalGeneration:       kerr.IllegalGeneration,
	state.UnknownMember:           kerr.UnknownMemberID,
	state.RebalanceInProgress:     kerr.RebalanceInProgress,
	state.RequestTooOld:           kerr.UnsupportedVersion,
	state.GroupNotEmpty:           kerr.NonEmptyGroup,
	state.UnknownGroup:            kerr.GroupIDNotFound,
	state.InstanceFenced:          kerr.FencedInstanceID,
	state.TopicSubscribed:         kerr.GroupSubscribedToTopic,
	state.StaleMemberEpoch:        kerr.StaleMemberEpoch,
	state.NotACopy:                kerr.PolicyViolation,
	state.NotAtTheEnd:             kerr.OffsetOutOfRange,
	state.CommittedHere:           kerr.NonEmptyGroup,
	state.NotHeld:                 kerr.InvalidRecordState,
	state.NoSuchCredential:        kerr.ResourceNotFound,
}

// Of returns the error code that tells a Kafka client of a refusal, or zero for none.
func Of(r state.Refusal) int16 {
	if r == "" {
		return 0
	}
	return cmp.Or(codes[r], kerr.UnknownServerError).Code
}
