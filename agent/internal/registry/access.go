package registry

import (
	"context"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/auth"
	"github.com/millrace/millrace/metadata/state"
)

// MaxSubjectBytes caps a subject's name, and a reference's. It has room for a topic's name with a record's.
const MaxSubjectBytes = 512

// Session is one request by someone who has been identified.
type Session struct {
	*Registry
	caller auth.Caller
	// action names the request in the audit trail.
	action string
	rules  *auth.Rules
}

// As begins a request.
func (r *Registry) As(caller auth.Caller, action string) *Session {
	return &Session{r, caller, action, r.Guard.Rules()}
}

func (s *Session) refresh(ctx context.Context) error {
	err := s.barrier(ctx)
	s.rules = s.Guard.Rules()
	return err
}

// topicOf returns the topic whose rights a subject follows. One that is not a key's or a value's follows a topic of its own name.
func topicOf(subject string) string {
	if topic, ok := strings.CutSuffix(subject, "-value"); ok {
		return topic
	}
	return strings.TrimSuffix(subject, "-key")
}

func (s *Session) lists(subject string) bool {
	return s.rules.Allows(s.caller, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, topicOf(subject))
}

func (s *Session) grantsReading(subject string) bool {
	return s.rules.Grants(s.caller, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, topicOf(subject))
}

func (s *Session) need(op kmsg.ACLOperation, subject string) error {
	if !s.Guard.Permit(s.caller, s.action, op, kmsg.ACLResourceTypeTopic, topicOf(subject)) {
		return Refuse(Forbidden, "this needs %s on the topic %s", op, topicOf(subject))
	}
	return nil
}

func (s *Session) needCluster() error {
	if !s.Guard.Permit(s.caller, s.action, kmsg.ACLOperationAlterConfigs, kmsg.ACLResourceTypeCluster, auth.ClusterName) {
		return Refuse(Forbidden, "this needs ALTER_CONFIGS on the cluster")
	}
	return nil
}

// begin starts whatever is about one subject.
func (s *Session) begin(ctx context.Context, op kmsg.ACLOperation, subject string) error {
	if err := checkSubject(subject); err != nil {
		return err
	}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	return s.need(op, subject)
}

func checkSubject(subject string) error {
	switch {
	case subject == "" || len(subject) > MaxSubjectBytes || !utf8.ValidString(subject) || strings.ContainsFunc(subject, unicode.IsControl):
		return Refuse(InvalidSubject, "a subject's name is 1 to %d bytes of UTF-8, without control characters", MaxSubjectBytes)
	case strings.HasPrefix(subject, ":."):
		return Refuse(InvalidSubject, "contexts are not supported: name the subject without one")
	}
	return nil
}

// needID is need for a schema that is known only by its id.
func (s *Session) needID(id int32) error {
	if s.reaches(id) {
		return nil
	}
	denial := auth.Denial(s.caller, s.action, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, strconv.Itoa(int(id)), s.Guard.LogOnly)
	denial.Resource = "schema"
	if s.Guard.Audit.Record(denial); s.Guard.LogOnly {
		return nil
	}
	return Refuse(Forbidden, "this needs DESCRIBE on the topic of a subject that uses schema %d", id)
}

// reaches reports whether an id is that of a subject that the caller may describe, or one that such a schema builds on.
// Records cannot be read without those.
func (s *Session) reaches(id int32) (reached bool) {
	if s.rules == nil {
		return true
	}
	s.Journal.Walk(func(st *state.State, pause func()) {
		seen := map[int32]bool{}
		var visit func(int32)
		visit = func(from int32) {
			if reached = reached || from == id; len(st.SchemaReferences[from]) == 0 || seen[from] {
				return
			}
			seen[from] = true
			for _, reference := range st.SchemaReferences[from] {
				visit(reference.ID)
			}
		}
		for subject, versions := range st.Subjects {
			if pause(); !s.grantsReading(subject) {
				continue
			}
			for _, v := range versions {
				if visit(v.ID); reached {
					return
				}
			}
		}
	})
	return reached
}
