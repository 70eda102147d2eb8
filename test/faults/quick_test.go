//go:build faults

package faults

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
)

// quickTopics returns the half of the topics that this seed makes quick.
func (r *run) quickTopics() []string {
	topics := allTopics()
	r.source("quick topics").random.Shuffle(len(topics), func(i, j int) { topics[i], topics[j] = topics[j], topics[i] })
	return topics[:len(topics)/2]
}

// varyQuickness now and then makes a quick topic slow for a while, or squeezes the budget, until the faults end.
func (r *run) varyQuickness(ctx context.Context) {
	client, drop := connect(r.addrs())
	defer drop()
	admin, random, topics := kadm.NewClient(client), r.source("quickness").random, r.quickTopics()
	// set alters a topic, or else the cluster. It tries until it is done.
	set := func(name, value string, topics ...string) {
		alter := func(ctx context.Context, changes []kadm.AlterConfig) (kadm.AlterConfigsResponses, error) {
			if len(topics) == 0 {
				return admin.AlterBrokerConfigs(ctx, changes)
			}
			return admin.AlterTopicConfigs(ctx, changes, topics...)
		}
		for more := true; more; more = rest(ctx, tick) {
			answers, err := alter(ctx, []kadm.AlterConfig{{Name: name, Value: &value}})
			for _, answer := range answers {
				err = errors.Join(err, answer.Err)
			}
			if r.note("setting %s=%s on %v: %v", name, value, topics, err); err == nil {
				return
			}
		}
	}
	set("millrace.ack.after", "etcd", topics...)
	for rest(ctx, 16*tick) && !r.healed() {
		if random.IntN(3) == 0 {
			set("millrace.quick.burst.bytes", "12000")
			set("millrace.quick.bytes.per.second", "30000")
			rest(ctx, 8*tick)
			set("millrace.quick.bytes.per.second", "4000000")
			set("millrace.quick.burst.bytes", "4000000")
			continue
		}
		topic := topics[random.IntN(len(topics))]
		set("millrace.ack.after", "bucket", topic)
		began := r.now()
		rest(ctx, 6*tick)
		r.locked(func() { r.history.Slow[topic] = append(r.history.Slow[topic], Span{began, r.now()}) })
		set("millrace.ack.after", "etcd", topic)
	}
}
