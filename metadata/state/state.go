package state

import "github.com/millrace/millrace/internal/format"

// State is everything that agents share.
type State struct {
	// Format only rises. Nothing of a later one is written, to etcd or to the bucket.
	Format format.Version
	// Incarnation starts at 1 and rises with each recovery from the bucket.
	Incarnation uint32
	// Count is the number of entries applied, over all incarnations. A value of it is a "place".
	Count  uint64
	Digest Digest
	// Sessions holds those that have not ended, by writer.
	Sessions map[uint64]*Session
	// Ticks record how much time has passed between some places, oldest first.
	Ticks []Tick

	// Topics holds every topic that clients see, by its number.
	Topics map[uint32]*Topic
	// Defaults holds the cluster-wide settings that were altered. It is replaced, never changed.
	Defaults map[string]string
	// Flags holds the milliseconds that agents' flags last agreed on for such settings, where those were not the default.
	Flags map[string]int64
	// Transactions holds every transactional id.
	Transactions map[string]*Transaction
	// Logins holds the console's.
	Logins Logins

	historyState
	hiddenState
	ownershipState
	quickState
	objectState
	deletedState
	droppedState
	troubleState
	groupState
	groupConfigState
	queueState
	offsetsTopicState
	accessState
	quotaState
	schemaState
	tableState

	lastTopic       uint32
	lastProducer    int64
	lastTransaction uint64

	keptTopics       keeper[uint32]
	keptTransactions keeper[string]

	// Derived from the above, and rebuilt by Restore.
	changeState
	shareState
	topicsByName     map[string]*Topic
	topicsByID       map[TopicID]*Topic
	topicsByMetric   map[string]*Topic
	openTransactions map[string]*Transaction
	partitionCount   int
	producerCount    int

	// Of the entry that is being applied.
	writer   *Session
	writerID uint64
	nowMs    int64
	grown    []PartitionID
	scratch  []byte
}

// New returns the state before any entry.
func New() *State {
	return &State{
		Format:            format.V1,
		Incarnation:       1,
		Sessions:          map[uint64]*Session{},
		Flags:             map[string]int64{},
		Topics:            map[uint32]*Topic{},
		Transactions:      map[string]*Transaction{},
		Logins:            Logins{},
		hiddenState:       hiddenState{hidden: map[PartitionID][]hiddenCommit{}},
		ownershipState:    ownershipState{Owners: map[int]Owner{}},
		quickState:        newQuickState(),
		objectState:       newObjectState(),
		deletedState:      newDeletedState(),
		droppedState:      droppedState{dropped: map[uint32]*Topic{}, offsetsIn: map[uint32]int{}},
		shareState:        newShareState(),
		troubleState:      newTroubleState(),
		groupState:        newGroupState(),
		groupConfigState:  groupConfigState{GroupConfigs: map[string]map[string]string{}},
		offsetsTopicState: newOffsetsTopicState(),
		queueState:        newQueueState(),
		schemaState:       newSchemaState(),
		tableState:        newTableState(),
		accessState:       newAccessState(),
		quotaState:        quotaState{Quotas: map[QuotaEntity]map[string]string{}},
		topicsByName:      map[string]*Topic{},
		topicsByID:        map[TopicID]*Topic{},
		topicsByMetric:    map[string]*Topic{},
		openTransactions:  map[string]*Transaction{},
	}
}

// WholeTopic is the index by which Grown names all partitions of a topic that was deleted.
const WholeTopic = -1

// Grown lists the partitions that the last entry added to or removed, perhaps more than once.
func (s *State) Grown() []PartitionID { return s.grown }

// PartitionCount is the number of partitions in all topics.
func (s *State) PartitionCount() int { return s.partitionCount }

// ProducerCount is the number of (producer, partition) pairs whose sequences are remembered.
func (s *State) ProducerCount() int { return s.producerCount }
