//go:build clients

package clients

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/test/rig"
)

// settings are all that a scenario may change. The zero value leaves the library's default.
type settings struct {
	Brokers    []string `json:"brokers"`
	Topic      string   `json:"topic"`
	Group      string   `json:"group"`
	Codec      string   `json:"codec"`
	Txn        string   `json:"txn"`
	Idempotent bool     `json:"idempotent"`
	Committed  bool     `json:"committed"` // read_committed
	Modern     bool     `json:"modern"`    // the group protocol of KIP-848
	CA         string   `json:"ca"`        // turns on TLS, and SCRAM-SHA-512 as the user admin
	Password   string   `json:"password"`
	// TokenURL puts OAUTHBEARER in SCRAM's place, with Password as the client's secret.
	TokenURL string `json:"token_url"`
	// CertFile puts a client certificate there, and holds its key too.
	CertFile string `json:"cert_file"`
	// User takes admin's place.
	User string `json:"user"`
}

// A request is one verb for one session, which is one producer, consumer or admin client.
//
//	producer     open one
//	send         write Records, each with the header h=v, and wait for the acknowledgements
//	begin, commit, abort
//	send-offset  add to the transaction that Group has read partition 0 of Topic+"-in" up to Number
//	consumer     join Group, and read Topic from its commits or else from the start
//	poll         return the records that arrive within a moment
//	close        commit, if a consumer, and leave
//	offset-at    return partition 0's first offset at or after the time Number
//	create       create Topic with two partitions and retention.ms=Number, grow it to three, and
//	             return the retention that the broker reports
//	delete       delete Topic
//	throttled    return the longest wait that the broker has told a producer of, in milliseconds
type request struct {
	settings
	ID      int64    `json:"id"`
	Session int64    `json:"session"`
	Verb    string   `json:"verb"`
	Records []record `json:"records"`
	Number  int64    `json:"number"`
}

type reply struct {
	ID      int64    `json:"id"`
	Error   string   `json:"error"`
	Records []record `json:"records"`
	Number  int64    `json:"number"`
}

type record struct {
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Key       string `json:"key"`
	Value     string `json:"value"`
	Header    string `json:"header"` // the value of h
}

const pollWait = 200 * time.Millisecond

var errVerb = errors.New("the driver has no such verb")

type session interface {
	do(request) (reply, error)
}

// program is a running driver from drivers/.
type program struct {
	process *rig.Process
	input   *os.File
	writing sync.Mutex
	waiting sync.Map // request id to chan reply
	ids     atomic.Int64
}

func startProgram(t rig.T, name string, cmd *exec.Cmd) *program {
	stdin, input, err := os.Pipe()
	rig.Must(t, err)
	output, stdout, err := os.Pipe()
	rig.Must(t, err)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	p := &program{process: rig.Start(t, name, cmd, nil), input: input}
	rig.Must(t, errors.Join(stdin.Close(), stdout.Close()))
	go func() {
		defer output.Close()
		for lines := bufio.NewReader(output); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			var r reply
			if err := json.Unmarshal(line, &r); err != nil { // a JVM may print warnings here
				fmt.Fprintf(os.Stderr, "%s printed %q: %v\n", name, line, err)
			}
			if answer, ok := p.waiting.LoadAndDelete(r.ID); ok {
				answer.(chan reply) <- r
			}
		}
	}()
	return p
}

func (p *program) open() session { return remote{p, p.ids.Add(1)} }

type remote struct {
	*program
	session int64
}

func (s remote) do(r request) (reply, error) {
	r.ID, r.Session = s.ids.Add(1), s.session
	answer := make(chan reply, 1)
	s.waiting.Store(r.ID, answer)
	s.writing.Lock()
	err := json.NewEncoder(s.input).Encode(r)
	s.writing.Unlock()
	if err != nil {
		return reply{}, err
	}
	select {
	case got := <-answer:
		if got.Error != "" {
			return got, errors.New(got.Error)
		}
		return got, nil
	case <-time.After(rig.Patience):
		return reply{}, fmt.Errorf("no answer in %v", rig.Patience)
	}
}

// inbox holds records for the next poll, for libraries that push them.
type inbox struct {
	mu      sync.Mutex
	records []record
}

func (i *inbox) add(r record) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.records = append(i.records, r)
}

func (i *inbox) poll() (out reply) {
	time.Sleep(pollWait)
	i.mu.Lock()
	defer i.mu.Unlock()
	out.Records, i.records = i.records, nil
	return out
}
