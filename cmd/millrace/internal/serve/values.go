package serve

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/agent"
)

// millis is a flag in milliseconds, as Kafka's settings are.
type millis time.Duration

func (m *millis) Type() string { return "ms" }

func (m *millis) String() string { return strconv.FormatInt(time.Duration(*m).Milliseconds(), 10) }

func (m *millis) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return errors.New("give a whole number of milliseconds")
	}
	*m = millis(time.Duration(min(n, math.MaxInt64/uint64(time.Millisecond))) * time.Millisecond)
	return nil
}

// byteSize is a flag in bytes, which may end in a binary unit.
type byteSize int64

var units = []struct {
	suffix string
	shift  int
}{{"GiB", 30}, {"MiB", 20}, {"KiB", 10}, {"", 0}}

func (b *byteSize) Type() string { return "bytes" }

func (b *byteSize) String() string {
	for _, u := range units {
		if *b>>u.shift > 0 && *b%(1<<u.shift) == 0 {
			return strconv.FormatInt(int64(*b>>u.shift), 10) + u.suffix
		}
	}
	return "0"
}

func (b *byteSize) Set(text string) error {
	for _, u := range units {
		if digits, ok := strings.CutSuffix(text, u.suffix); ok {
			if n, err := strconv.ParseUint(digits, 10, 62-u.shift); err == nil {
				*b = byteSize(n << u.shift)
				return nil
			}
		}
	}
	return errors.New("give a whole number of bytes, KiB, MiB or GiB, such as 8388608 or 8MiB")
}

// aclMode is the flag --acls, which is true, false or log.
type aclMode agent.SecurityConfig

func (m *aclMode) Type() string { return "bool" }

func (m *aclMode) String() string {
	if m.LogACLs {
		return "log"
	}
	return strconv.FormatBool(!m.DisableACLs)
}

func (m *aclMode) Set(text string) error {
	enforce, err := strconv.ParseBool(text)
	if m.LogACLs, m.DisableACLs = text == "log", err == nil && !enforce; err != nil && !m.LogACLs {
		return errors.New("give true, false or log")
	}
	return nil
}
