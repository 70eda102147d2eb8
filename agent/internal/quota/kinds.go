// Package quota measures clients against Kafka's quotas, and says how long they must wait. Each agent counts
// by itself. It knows nothing of sockets: whatever serves a user can charge that user's Account.
package quota

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"time"

	"github.com/millrace/millrace/metadata/state"
)

// Kind is what a quota limits.
type Kind int

// The kinds, with the units that they are charged in.
const (
	// Produce and Consume are in bytes.
	Produce Kind = iota
	Consume
	// RequestTime is in hundredths of a second of one core.
	RequestTime
	// Mutations are partitions created or deleted.
	Mutations
	Connections
	kinds
)

// MaxNameBytes caps the user and the client id of an entity.
const MaxNameBytes = 1024

var described = [kinds]struct {
	name string
	// whole is the bound of one that must be an integer.
	whole float64
	// longestWait is the most that a client can owe. What it uses beyond that is forgiven.
	longestWait time.Duration
}{
	Produce:     {"producer_byte_rate", math.MaxInt64, 5 * time.Minute},
	Consume:     {"consumer_byte_rate", math.MaxInt64, 5 * time.Minute},
	RequestTime: {"request_percentage", 0, time.Second},
	Mutations:   {"controller_mutation_rate", 0, 5 * time.Minute},
	Connections: {"connection_creation_rate", math.MaxInt32, time.Second},
}

// String is Kafka's name.
func (k Kind) String() string { return described[k].name }

func kindNamed(name string) (Kind, bool) {
	for k := range kinds {
		if k.String() == name {
			return k, true
		}
	}
	return 0, false
}

// Kafka's names for the parts of an entity.
const (
	UserPart     = "user"
	ClientIDPart = "client-id"
	IPPart       = "ip"
)

// Parts lists them.
var Parts = []string{UserPart, ClientIDPart, IPPart}

// Part returns one of an entity's, or nil if the name is none of Parts.
func Part(e *state.QuotaEntity, name string) *state.QuotaName {
	switch name {
	case UserPart:
		return &e.User
	case ClientIDPart:
		return &e.ClientID
	case IPPart:
		return &e.IP
	}
	return nil
}

// Describe writes an entity as "user=ada,client-id=<default>".
func Describe(e state.QuotaEntity) (text string) {
	for _, name := range Parts {
		switch part := Part(&e, name); {
		case part.Name != "":
			text += "," + name + "=" + part.Name
		case part.Given:
			text += "," + name + "=<default>"
		}
	}
	return text[min(len(text), 1):]
}

// CheckEntity refuses an entity that no client could be.
func CheckEntity(e state.QuotaEntity) error {
	_, notIP := netip.ParseAddr(e.IP.Name)
	switch client := e.User.Given || e.ClientID.Given; {
	case client == e.IP.Given:
		return errors.New("a quota is for a user, a client id or both, or else for an ip")
	case e.IP.Name != "" && notIP != nil:
		return fmt.Errorf("%.100q is not an IP address", e.IP.Name)
	case max(len(e.User.Name), len(e.ClientID.Name), len(e.IP.Name)) > MaxNameBytes:
		return fmt.Errorf("a name in a quota has at most %d bytes", MaxNameBytes)
	}
	return nil
}

// CheckName refuses a quota that the entity cannot have.
func CheckName(e state.QuotaEntity, name string) error {
	switch kind, known := kindNamed(name); {
	case e.IP.Given && kind != Connections:
		return fmt.Errorf("%.100q is no quota of an ip: use %s", name, Connections)
	case !e.IP.Given && (!known || kind == Connections):
		return fmt.Errorf("%.100q is no quota of a user or a client id: use %s, %s, %s or %s", name, Produce, Consume, RequestTime, Mutations)
	}
	return nil
}

// Format checks the value of a quota that has passed CheckName, and writes it as the state keeps it.
func Format(name string, value float64) (string, error) {
	kind, _ := kindNamed(name)
	switch most := described[kind].whole; {
	case !(value > 0) || math.IsInf(value, 0):
		return "", fmt.Errorf("%s must be a number above 0: delete it for no limit", name)
	case most > 0 && (value != math.Trunc(value) || value > most):
		return "", fmt.Errorf("%s must be a whole number up to %.0f", name, most)
	case value < 1e-6 || value > 1e21:
		return strconv.FormatFloat(value, 'e', -1, 64), nil
	}
	return strconv.FormatFloat(value, 'f', -1, 64), nil
}

// Parse is the inverse of Format.
func Parse(text string) float64 {
	value, _ := strconv.ParseFloat(text, 64)
	return value
}
