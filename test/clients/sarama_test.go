//go:build clients

package clients

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// saramaSession drives sarama.
type saramaSession struct {
	inbox
	client   sarama.Client
	producer sarama.SyncProducer
	leave    func() error
}

func (s *saramaSession) open(r settings) (err error) {
	c := sarama.NewConfig()
	c.Producer.Return.Successes, c.Producer.Partitioner = true, sarama.NewManualPartitioner
	c.Consumer.Offsets.Initial = sarama.OffsetOldest
	if err := c.Producer.Compression.UnmarshalText([]byte(cmp.Or(r.Codec, "none"))); err != nil {
		return err
	}
	if r.Idempotent || r.Txn != "" {
		c.Producer.Idempotent, c.Producer.RequiredAcks, c.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
		c.Producer.Transaction.ID = r.Txn
	}
	if r.Committed {
		c.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	if r.CA != "" {
		c.Net.TLS.Enable, c.Net.TLS.Config = true, trust
		login := &c.Net.SASL
		login.Enable, login.Mechanism, login.User, login.Password = true, sarama.SASLTypeSCRAMSHA512, "admin", r.Password
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &saramaSCRAM{} }
	}
	s.client, err = sarama.NewClient(r.Brokers, c)
	return err
}

func (s *saramaSession) do(r request) (out reply, err error) {
	if s.client == nil {
		if err := s.open(r.settings); err != nil {
			return out, err
		}
	}
	switch r.Verb {
	case "producer":
		if s.producer, err = sarama.NewSyncProducerFromClient(s.client); err == nil {
			s.leave = s.producer.Close
		}
	case "send":
		err = s.producer.SendMessages(each(r.Records, func(x record) *sarama.ProducerMessage {
			return &sarama.ProducerMessage{Topic: r.Topic, Partition: x.Partition, Key: sarama.StringEncoder(x.Key),
				Value: sarama.StringEncoder(x.Value), Headers: []sarama.RecordHeader{{Key: []byte("h"), Value: []byte("v")}}}
		}))
	case "begin":
		err = s.producer.BeginTxn()
	case "commit":
		err = s.producer.CommitTxn()
	case "abort":
		err = s.producer.AbortTxn()
	case "send-offset":
		err = s.producer.AddOffsetsToTxn(map[string][]*sarama.PartitionOffsetMetadata{r.Topic + "-in": {{Offset: r.Number}}}, r.Group)
	case "consumer":
		err = s.join(r.settings)
	case "poll":
		out = s.poll()
	case "close":
		if s.leave != nil {
			err = s.leave()
		}
		err = cmp.Or(err, s.client.Close())
	case "offset-at":
		out.Number, err = s.client.GetOffset(r.Topic, 0, r.Number)
	case "create", "delete":
		out.Number, err = s.administer(r)
	default:
		err = errVerb
	}
	return out, err
}

func (s *saramaSession) administer(r request) (int64, error) {
	admin, err := sarama.NewClusterAdminFromClient(s.client)
	if err != nil {
		return 0, err
	}
	if r.Verb == "delete" {
		return 0, admin.DeleteTopic(r.Topic)
	}
	detail := sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 3, ConfigEntries: map[string]*string{"retention.ms": new(strconv.FormatInt(r.Number, 10))}}
	if err := cmp.Or(admin.CreateTopic(r.Topic, &detail, false), admin.CreatePartitions(r.Topic, 3, nil, false)); err != nil {
		return 0, err
	}
	topics, err := admin.ListTopics()
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(*cmp.Or(topics[r.Topic].ConfigEntries["retention.ms"], new("unset")), 10, 64)
}

func (s *saramaSession) join(r settings) error {
	group, err := sarama.NewConsumerGroupFromClient(r.Group, s.client)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil { // Consume returns at each rebalance, and when it loses its coordinator
			if group.Consume(ctx, []string{r.Topic}, s) != nil {
				time.Sleep(pollWait)
			}
		}
	}()
	s.leave = func() error {
		cancel()
		<-done
		return group.Close()
	}
	return nil
}

func (*saramaSession) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaSession) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (s *saramaSession) ConsumeClaim(member sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for x := range claim.Messages() {
		r := record{Partition: x.Partition, Offset: x.Offset, Key: string(x.Key), Value: string(x.Value)}
		for _, h := range x.Headers {
			r.Header = string(h.Value)
		}
		member.MarkMessage(x, "")
		s.add(r)
	}
	return nil
}

type saramaSCRAM struct{ *scram.ClientConversation }

func (s *saramaSCRAM) Begin(user, password, as string) error {
	client, err := scram.SHA512.NewClient(user, password, as)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}
