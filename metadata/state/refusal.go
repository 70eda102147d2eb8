package state

// Refusal says why a command changed nothing. Zero is success. Its value is the Kafka error code that
// tells a client the same thing.
type Refusal int16

// The refusals of topics, producers and transactions.
const (
	OffsetOutOfRange        Refusal = 1
	UnknownPartition        Refusal = 3
	TopicExists             Refusal = 36
	InvalidPartitions       Refusal = 37
	InvalidRequest          Refusal = 42
	OverCap                 Refusal = 44 // POLICY_VIOLATION: the state holds as many of these as it may
	OutOfOrderSequence      Refusal = 45
	StaleProducerEpoch      Refusal = 47
	InvalidTransactionState Refusal = 48
	UnknownTransactionalID  Refusal = 49
	OtherTransactionOpen    Refusal = 51
	NotAttempted            Refusal = 55
	ObjectNotAdmitted       Refusal = 56 // KAFKA_STORAGE_ERROR: the collector may have taken the object
	ProducerFenced          Refusal = 90
	Outdated                Refusal = 95 // the command names a state of affairs that has passed
	TopicNameCollides       Refusal = 17
)
