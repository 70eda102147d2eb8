package state

import "cmp"

// Result is what applying a command gave: a refusal, or whatever the command's Answer method reads from it.
type Result struct {
	Refusal Refusal
	answer  any
}

func refuse(r Refusal) Result { return Result{Refusal: r} }

// answerType lists what commands answer with. Each has its case in Result.fold.
type answerType interface {
	uint64 | int64 | Producer | Ended | []Written | []Refusal | []Acquired
}

// answers is embedded in a command that gives a T.
type answers[T answerType] struct{}

// Answer returns what the command gave, or the zero T if it was not applied.
func (answers[T]) Answer(r Result) T {
	answer, _ := r.answer.(T)
	return answer
}

func (answers[T]) answer(v T) Result { return Result{answer: v} }

// FirstRefusal returns the command's refusal, or else the first of its parts', if those are refused one by one.
func (r Result) FirstRefusal() Refusal {
	parts, _ := r.answer.([]Refusal)
	return cmp.Or(r.Refusal, cmp.Or(parts...))
}

// fold writes a result for the digest. A refusal's wording is not part of the format.
func (r Result) fold(c *codec) {
	c.present(r.Refusal != "")
	switch answer := r.answer.(type) {
	case uint64:
		num(c, &answer)
	case int64:
		num(c, &answer)
	case Producer:
		codeProducer(c, &answer)
	case Ended:
		codeProducer(c, &answer.Producer)
		num(c, &answer.Open)
		flag(c, &answer.Quick)
	case []Written:
		for i := range answer {
			c.present(answer[i].Refusal != "")
			num(c, &answer[i].Offset)
		}
	case []Acquired:
		for i := range answer {
			codeOffsetRange(c, &answer[i].OffsetRange)
			num(c, &answer[i].Deliveries)
		}
	case []Refusal:
		for _, part := range answer {
			c.present(part != "")
		}
	}
}

// Asking is a command that answers with a T.
type Asking[T any] interface {
	Command
	Answer(Result) T
}
