package kafka

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/errcode"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// problem is a Kafka error code with its explanation. The zero value is success.
type problem struct {
	code    int16
	message *string
}

func fail(err *kerr.Error, format string, args ...any) problem {
	return problem{code: err.Code, message: new(fmt.Sprintf(format, args...))}
}

func (p problem) failed() bool { return p.code != 0 }

func (p problem) fields() (int16, *string) { return p.code, p.message }

// noEtcd is an admin request's answer when its barrier fails.
var noEtcd = fail(kerr.RequestTimedOut, "the agent cannot reach etcd: try again")

// problemOf is an admin request's answer for what became of its command.
func problemOf(outcome metadata.Outcome) problem {
	switch {
	case errors.Is(outcome.Err, metadata.ErrCommandTooLarge):
		return fail(kerr.InvalidRequest, "the change is larger than %d bytes: split it", metadata.MaxCommandBytes)
	case errors.Is(outcome.Err, format.ErrNotFinalized):
		return fail(kerr.InvalidRequest, "%s", outcome.Err)
	case errors.Is(outcome.Err, metadata.ErrEtcdFull) && errors.Is(outcome.Err, metadata.ErrNotAppended):
		return fail(kerr.PolicyViolation, "%s", metadata.ErrEtcdFull)
	case errors.Is(outcome.Err, metadata.ErrEtcdFull):
		return fail(kerr.RequestTimedOut, "etcd is full, and the change may yet be made once it has room: see the agent's log")
	case errors.Is(outcome.Err, metadata.ErrNotAppended):
		return noEtcd
	case outcome.Err != nil:
		return fail(kerr.RequestTimedOut, "etcd did not answer in time, and the change may or may not have been made: check, and try again")
	case outcome.Refusal != "":
		return refused(outcome.Refusal)
	}
	return problem{}
}

func refused(r state.Refusal) problem {
	switch r {
	case state.OverCap:
		return fail(kerr.PolicyViolation, "the cluster holds as many of these as it may (see docs/limits.md): delete some")
	case state.NotACopy:
		return fail(kerr.PolicyViolation, "the topic is open for writing, so nothing more is copied to it")
	case state.TopicNameCollides:
		return fail(kerr.InvalidTopicException, "a topic exists whose name differs only in '.' and '_': choose another name")
	}
	return explained(errcode.Of(r))
}

// explained gives an error code Kafka's own explanation.
func explained(code int16) problem {
	if code == 0 {
		return problem{}
	}
	return fail(kerr.TypedErrorForCode(code), "%s", kerr.TypedErrorForCode(code).Description)
}

// invalid is the answer to an error from admin's rules, or to none.
func invalid(err error) problem {
	code := kerr.InvalidRequest
	switch {
	case err == nil:
		return problem{}
	case errors.Is(err, admin.ErrName):
		code = kerr.InvalidTopicException
	case errors.Is(err, admin.ErrPartitions):
		code = kerr.InvalidPartitions
	case errors.Is(err, admin.ErrSetting):
		code = kerr.InvalidConfig
	}
	return fail(code, "%s", err)
}

// coordinatorCode is a transaction request's answer for what became of its command.
// PRODUCER_FENCED is only for versions that know it.
func coordinatorCode(outcome metadata.Outcome, knowsFenced bool) int16 {
	switch {
	case errors.Is(outcome.Err, metadata.ErrCommandTooLarge):
		return kerr.InvalidRequest.Code
	case outcome.Err != nil:
		return kerr.CoordinatorNotAvailable.Code
	case outcome.Refusal == state.ProducerFenced && !knowsFenced:
		return kerr.InvalidProducerEpoch.Code
	}
	return errcode.Of(outcome.Refusal)
}
