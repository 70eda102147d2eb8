//go:build clients

package clients

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/millrace/millrace/test/rig"
)

var franzCodecs = map[string]kgo.CompressionCodec{"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}

// franz drives franz-go, capped to some versions or not.
type franz struct {
	versions *kversion.Versions
	client   *kgo.Client
	txn      *kgo.GroupTransactSession
	// longestWait is in milliseconds.
	longestWait atomic.Int64
}

func (f *franz) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	f.longestWait.Store(max(f.longestWait.Load(), wait.Milliseconds()))
}

func (f *franz) open(s settings, opts ...kgo.Opt) (err error) {
	opts = append(opts, kgo.SeedBrokers(s.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if f.versions != nil {
		opts = append(opts, kgo.MaxVersions(f.versions))
	}
	switch opts = append(opts, kgo.WithHooks(f)); {
	case s.CertFile != "":
		secure := trust.Clone()
		secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(s.CertFile, s.CertFile)
			return &pair, err
		}
		opts = append(opts, kgo.DialTLSConfig(secure))
	case s.TokenURL != "":
		opts = append(opts, kgo.DialTLSConfig(trust), kgo.SASL(oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
			token, err := (&clientcredentials.Config{TokenURL: s.TokenURL, ClientID: s.User, ClientSecret: s.Password}).Token(ctx)
			if err != nil {
				return oauth.Auth{}, err
			}
			return oauth.Auth{Token: token.AccessToken}, nil
		})))
	case s.CA != "":
		opts = append(opts, kgo.DialTLSConfig(trust), kgo.SASL(scram.Auth{User: cmp.Or(s.User, "admin"), Pass: s.Password}.AsSha512Mechanism()))
	}
	if s.Codec != "" {
		opts = append(opts, kgo.ProducerBatchCompression(franzCodecs[s.Codec]))
	}
	if s.Committed {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if s.Modern {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	if s.Txn == "" {
		f.client, err = kgo.NewClient(opts...)
		return err
	}
	f.txn, err = kgo.NewGroupTransactSession(append(opts, kgo.TransactionalID(s.Txn), kgo.TransactionTimeout(rig.Patience),
		kgo.ConsumerGroup(s.Group), kgo.ConsumeTopics(s.Topic+"-in"))...)
	if err == nil {
		f.client = f.txn.Client()
	}
	return err
}

func (f *franz) do(r request) (out reply, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	if r.Verb == "consumer" {
		return out, f.open(r.settings, kgo.ConsumerGroup(r.Group), kgo.ConsumeTopics(r.Topic))
	}
	if f.client == nil {
		if err := f.open(r.settings); err != nil {
			return out, err
		}
	}
	admin := kadm.NewClient(f.client)
	switch r.Verb {
	case "producer":
		_, _, err = f.client.ProducerID(ctx)
	case "send":
		err = f.client.ProduceSync(ctx, each(r.Records, func(x record) *kgo.Record {
			return &kgo.Record{Topic: r.Topic, Partition: x.Partition, Key: []byte(x.Key), Value: []byte(x.Value),
				Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}}
		})...).FirstErr()
	case "throttled":
		out.Number = f.longestWait.Load()
	case "begin":
		err = f.txn.Begin()
	case "commit":
		var committed bool
		if committed, err = f.txn.End(ctx, kgo.TryCommit); !committed {
			err = cmp.Or(err, errors.New("the transaction was aborted"))
		}
	case "abort":
		_, err = f.txn.End(ctx, kgo.TryAbort)
	case "send-offset": // franz-go commits what was polled
		for next := int64(0); next < r.Number && ctx.Err() == nil; {
			f.txn.PollRecords(ctx, 1).EachRecord(func(x *kgo.Record) { next = x.Offset + 1 })
		}
		err = ctx.Err()
	case "poll":
		brief, cancel := context.WithTimeout(ctx, pollWait)
		defer cancel()
		fetches := f.client.PollFetches(brief)
		if out.Records = each(fetches.Records(), fromFranz); !errors.Is(fetches.Err(), context.DeadlineExceeded) {
			err = fetches.Err()
		}
	case "close":
		if f.txn == nil && f.client.OptValue(kgo.ConsumerGroup) != "" {
			err = f.client.CommitUncommittedOffsets(ctx)
		}
		f.client.Close()
	case "offset-at":
		listed, err := admin.ListOffsetsAfterMilli(ctx, r.Number, r.Topic)
		return reply{Number: listed[r.Topic][0].Offset}, cmp.Or(err, listed.Error())
	case "create":
		_, err := admin.CreateTopic(ctx, 2, 3, map[string]*string{"retention.ms": new(strconv.FormatInt(r.Number, 10))}, r.Topic)
		_, growErr := admin.UpdatePartitions(ctx, 3, r.Topic)
		described, describeErr := admin.DescribeTopicConfigs(ctx, r.Topic)
		if err := cmp.Or(err, growErr, describeErr); err != nil {
			return out, err
		}
		for _, c := range described[0].Configs {
			if c.Key == "retention.ms" {
				out.Number, _ = strconv.ParseInt(c.MaybeValue(), 10, 64)
			}
		}
	case "delete":
		_, err = admin.DeleteTopic(ctx, r.Topic)
	default:
		err = errVerb
	}
	return out, err
}

func fromFranz(x *kgo.Record) record {
	r := record{Partition: x.Partition, Offset: x.Offset, Key: string(x.Key), Value: string(x.Value)}
	for _, h := range x.Headers {
		r.Header = string(h.Value)
	}
	return r
}
