//go:build clients

package clients

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/millrace/millrace/test/rig"
)

// kafkaGo drives kafka-go.
type kafkaGo struct {
	inbox
	writer *kafka.Writer
	leave  func() error
}

func (k *kafkaGo) do(r request) (out reply, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	dialer, transport := *kafka.DefaultDialer, &kafka.Transport{}
	if r.CA != "" {
		if dialer.SASLMechanism, err = scram.Mechanism(scram.SHA512, "admin", r.Password); err != nil {
			return out, err
		}
		dialer.TLS, transport.TLS, transport.SASL = trust, trust, dialer.SASLMechanism
	}
	admin := kafka.Client{Addr: kafka.TCP(r.Brokers...), Transport: transport}
	switch r.Verb {
	case "producer": // by default it would wait for no acknowledgement
		k.writer = &kafka.Writer{Addr: admin.Addr, Topic: r.Topic, Transport: transport, RequiredAcks: kafka.RequireAll,
			Balancer: kafka.BalancerFunc(func(m kafka.Message, _ ...int) int { return m.Partition })}
		k.leave = func() error {
			defer transport.CloseIdleConnections()
			return k.writer.Close()
		}
		err = k.writer.Compression.UnmarshalText([]byte(cmp.Or(r.Codec, "none")))
	case "send":
		err = k.writer.WriteMessages(ctx, each(r.Records, func(x record) kafka.Message {
			return kafka.Message{Partition: int(x.Partition), Key: []byte(x.Key), Value: []byte(x.Value), Headers: []kafka.Header{{Key: "h", Value: []byte("v")}}}
		})...)
	case "consumer":
		k.read(kafka.NewReader(kafka.ReaderConfig{Brokers: r.Brokers, GroupID: r.Group, Topic: r.Topic, Dialer: &dialer}))
	case "poll":
		out = k.poll()
	case "close":
		if k.leave != nil {
			err = k.leave()
		}
	case "offset-at":
		conn, err := dialer.DialLeader(ctx, "tcp", r.Brokers[0], r.Topic, 0)
		if err != nil {
			return out, err
		}
		defer conn.Close()
		out.Number, err = conn.ReadOffset(time.UnixMilli(r.Number))
		return out, err
	case "create":
		defer transport.CloseIdleConnections()
		_, err := admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{Topic: r.Topic, NumPartitions: 2, ReplicationFactor: 3,
			ConfigEntries: []kafka.ConfigEntry{{ConfigName: "retention.ms", ConfigValue: strconv.FormatInt(r.Number, 10)}}}}})
		_, growErr := admin.CreatePartitions(ctx, &kafka.CreatePartitionsRequest{Topics: []kafka.TopicPartitionsConfig{{Name: r.Topic, Count: 3}}})
		described, describeErr := admin.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{Resources: []kafka.DescribeConfigRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Topic, ConfigNames: []string{"retention.ms"}}}})
		if err := cmp.Or(err, growErr, describeErr); err != nil {
			return out, err
		}
		for _, entry := range described.Resources[0].ConfigEntries {
			out.Number, _ = strconv.ParseInt(entry.ConfigValue, 10, 64)
		}
	case "delete":
		defer transport.CloseIdleConnections()
		_, err = admin.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{r.Topic}})
	default:
		err = errVerb
	}
	return out, err
}

func (k *kafkaGo) read(reader *kafka.Reader) {
	ctx, cancel := context.WithCancel(context.Background())
	k.leave = func() error {
		cancel()
		return reader.Close()
	}
	go func() {
		for ctx.Err() == nil {
			x, err := reader.FetchMessage(ctx)
			if err != nil {
				continue // the reader reconnects by itself
			}
			r := record{Partition: int32(x.Partition), Offset: x.Offset, Key: string(x.Key), Value: string(x.Value)}
			for _, h := range x.Headers {
				r.Header = string(h.Value)
			}
			_ = reader.CommitMessages(ctx, x) // it fails in a rebalance; the scenarios check the offsets
			k.add(r)
		}
	}()
}
