//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/test/rig"
)

// applicationVariable makes the test binary one process of a pipeline. It holds a dialect, a
// transactional id and the brokers.
const applicationVariable = "FAULTS_APPLICATION"

func outputTopic(d dialect) string   { return "output-" + d.name }
func pipelineGroup(d dialect) string { return "pipeline-" + d.name }

func (r *run) startPipeline(d dialect) {
	self, err := os.Executable()
	rig.Must(r.t, err)
	var processes []*rig.Process
	for i := range 2 {
		name, cmd := fmt.Sprint(pipelineGroup(d), "-", i), rig.Command(r.t, self)
		cmd.Env = append(cmd.Env, applicationVariable+"="+strings.Join(append([]string{d.name, name}, r.addrs()...), " "))
		r.logs[name] = rig.Start(r.t, name, cmd, nil)
		processes = append(processes, r.logs[name])
	}
	r.apps = append(r.apps, processes)
}

// application copies the input topic to its output until it is killed.
func application(args []string) {
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	d := dialects()[slices.IndexFunc(dialects(), func(d dialect) bool { return d.name == args[0] })]
	for {
		ctx, cancel := context.WithCancel(context.Background())
		session, err := kgo.NewGroupTransactSession(clientOptions(ctx, args[2:], append(d.options,
			kgo.TransactionalID(args[1]), kgo.ConsumerGroup(pipelineGroup(d)), kgo.ConsumeTopics(inputTopic), readCommitted(),
			kgo.WithLogger(kgo.BasicLogger(log.Writer(), kgo.LogLevelError, nil)))...)...)
		if err != nil {
			log.Fatal(err)
		}
		// Taking the id first aborts what its last holder left open.
		_, _, err = session.Client().ProducerID(ctx)
		for err == nil && rest(ctx, tick/2) {
			err = copyOnce(ctx, session, outputTopic(d))
		}
		log.Print("starting afresh: ", err)
		cancel()
		session.Close()
	}
}

func copyOnce(ctx context.Context, session *kgo.GroupTransactSession, output string) error {
	inputs := session.PollFetches(ctx).Records()
	if len(inputs) == 0 {
		return nil
	}
	if err := session.Begin(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	results := make(chan error, len(inputs))
	for _, in := range inputs {
		out := &kgo.Record{Topic: output, Partition: (in.Partition + 1) % partitionsPerTopic, Key: in.Key, Value: in.Value, Headers: in.Headers}
		session.Produce(ctx, out, func(_ *kgo.Record, err error) { results <- err })
	}
	if err := session.Client().Flush(ctx); err != nil {
		return err
	}
	var failed error
	for range inputs {
		failed = errors.Join(failed, <-results)
	}
	committed, err := session.End(ctx, failed == nil)
	log.Printf("%d records from %v to %v: committed %v, %v", len(inputs), recordOf(inputs[0]), recordOf(inputs[len(inputs)-1]), committed, err)
	return err
}
