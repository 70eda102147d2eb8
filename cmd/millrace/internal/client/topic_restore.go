package client

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/cmd/millrace/internal/cli"
	"github.com/millrace/millrace/internal/migrate"
	"github.com/millrace/millrace/internal/report"
	"github.com/millrace/millrace/internal/tagged"
)

func topicRestore(t *target) *cobra.Command {
	var as, id string
	var dropped bool
	cmd := &cobra.Command{
		Use: "restore NAME", Short: "Bring back a deleted topic, or copy the records that a topic has dropped into a new one", Args: named("topic", 1),
		Example: "  millrace topic restore orders\n  millrace topic restore orders --as orders-old\n  millrace topic restore orders --dropped --as orders-lost",
		RunE: t.run(func(c call) error {
			var held report.Restorable
			if err := report.Ask(c.ctx, c.client, report.Question{About: report.OfUndo, Name: c.args[0]}, &held); err != nil {
				return err
			}
			found := slices.DeleteFunc(held.Topics, func(d report.DeletedTopic) bool { return dropped || !strings.HasPrefix(d.ID, id) })
			switch {
			case len(found) == 1:
				return restoreDeleted(c, found[0], cmp.Or(as, c.args[0]))
			case len(found) > 1:
				return fmt.Errorf("%d topics of this name were deleted: find the one in `millrace topic list --deleted`, and give its --id", len(found))
			case len(held.Dropped) == 0 || id != "":
				return nothingToRestore(c.args[0], held)
			case as == "" || as == c.args[0]:
				return cli.Usagef("topic %s exists, and the records that it has dropped need a new one: name that with --as", c.args[0])
			}
			return restoreDropped(c, t, &migrate.Rescue{Topic: c.args[0], As: as, Dropped: held.Dropped})
		}),
	}
	cmd.Flags().StringVar(&as, "as", "", "the `NAME` to restore it under")
	cmd.Flags().StringVar(&id, "id", "", "which of several deleted topics of one name, by the beginning of its `ID`")
	cmd.Flags().BoolVar(&dropped, "dropped", false, "copy what retention or a trim has dropped, even if a topic of this name was deleted too")
	cmd.MarkFlagsMutuallyExclusive("id", "dropped")
	return cmd
}

func nothingToRestore(name string, held report.Restorable) error {
	if held.GraceMs == 0 {
		return errors.New("this cluster keeps nothing that is deleted: millrace.undo.ms is 0, or its upgrade is not finalized")
	}
	text := fmt.Sprintf("nothing of topic %s that you may see was deleted in the last %s", name, span(held.GraceMs))
	if held.CutShortMs > 0 {
		text += fmt.Sprintf(", unless before %s, when the grace ended early for want of space", time.UnixMilli(held.CutShortMs).Format(time.RFC3339))
	}
	return errors.New(text)
}

func restoreDeleted(c call, d report.DeletedTopic, as string) error {
	id, _ := hex.DecodeString(d.ID)
	response, err := report.Send(c.ctx, c.client, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: as}}, UnknownTags: tagged.Undo.Mark(id)})
	if err != nil {
		return err
	}
	switch answer := response.(*kmsg.CreateTopicsResponse).Topics[0]; answer.ErrorCode {
	case 0:
		return c.say("Restored topic %s, with %s and its groups' offsets.", as, count(d.Records, "offset"))
	case kerr.TopicAlreadyExists.Code:
		return fmt.Errorf("the name %s has been taken: give another with --as, or delete that topic first", as)
	default:
		return errors.New(*cmp.Or(answer.ErrorMessage, &kerr.TypedErrorForCode(answer.ErrorCode).Description))
	}
}

func restoreDropped(c call, t *target, rescue *migrate.Rescue) error {
	var total int64
	for _, offsets := range rescue.Dropped {
		total += offsets.To - offsets.From
	}
	stop := c.progress(func() string { return bar(float64(rescue.Copied.Load()+rescue.Missed.Load()) / float64(total)) })
	err := rescue.Run(c.ctx, t.options())
	if stop(); err != nil {
		return err
	}
	if missed := rescue.Missed.Load(); missed > 0 {
		return fmt.Errorf("the grace of %s ended before they were copied; the other %d are in topic %s", count(missed, "offset"), total-missed, rescue.As)
	}
	return c.say("Copied %s that topic %s had dropped into topic %s, which keeps them until you delete it.", count(total, "offset"), rescue.Topic, rescue.As)
}

func listDeleted(c call) error {
	var held report.Restorable
	if err := report.Ask(c.ctx, c.client, report.Question{About: report.OfUndo}, &held); err != nil {
		return err
	}
	rows := table{slices.Concat([]any{"NAME", "ID", "DELETED", "PARTITIONS"}, sizeHeading)}
	for _, d := range held.Topics {
		rows.add(append([]any{d.Name, d.ID, time.UnixMilli(d.DeletedMs).Format(time.RFC3339), d.Partitions}, sizeCells(&d.Size)...)...)
	}
	return c.show(held.Topics, rows)
}

// noteGrace says how a deletion can be undone, if it can.
func (c call) noteGrace(command string) {
	var held report.Restorable
	if report.Ask(c.ctx, c.client, report.Question{About: report.OfUndo, Name: c.args[0]}, &held) == nil && len(held.Topics)+len(held.Dropped) > 0 {
		c.note("For %s, `millrace topic restore %s` undoes this.", span(held.GraceMs), command)
	}
}
