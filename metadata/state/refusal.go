package state

// Refusal says why a command changed nothing, and is empty for success. Each subject declares its own.
// Whoever answers a client puts it in that client's terms.
type Refusal string

// The refusals that any subject may give.
const (
	InvalidRequest Refusal = "the command makes no sense"
	OverCap        Refusal = "the state holds as many of these as it may"
	Outdated       Refusal = "the command names a state of affairs that has passed"
)

// The refusals of topics, producers and transactions.
const (
	OffsetOutOfRange        Refusal = "the partition has no such offset"
	UnknownPartition        Refusal = "there is no such partition"
	TopicExists             Refusal = "the topic exists"
	TopicNameCollides       Refusal = "a topic's name differs only in '.' and '_'"
	InvalidPartitions       Refusal = "the topic cannot have that number of partitions"
	OutOfOrderSequence      Refusal = "the batch is out of sequence"
	SequenceInDoubt         Refusal = "the batch skips sequences that a recovery may have lost, and is taken if it comes again"
	StaleProducerEpoch      Refusal = "the batch's epoch is stale"
	InvalidTransactionState Refusal = "the transaction is not in a state for that"
	UnknownTransactionalID  Refusal = "the producer does not have that transactional id"
	OtherTransactionOpen    Refusal = "another transaction is open"
	ProducerFenced          Refusal = "the producer is fenced"
	NotAttempted            Refusal = "the batch was withdrawn"
	Diverted                Refusal = "the flush must go the bucket's way"
	ObjectNotAdmitted       Refusal = "the collector may have taken the object"
)
