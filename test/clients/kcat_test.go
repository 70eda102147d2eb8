//go:build clients

package clients

import (
	"bufio"
	"cmp"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/millrace/millrace/test/rig"
)

// kcat drives the program of that name, and so an older librdkafka.
type kcat struct {
	inbox
	t     rig.T
	leave func() error
}

func (k *kcat) command(s settings, args ...string) *exec.Cmd {
	options := []string{"-b", strings.Join(s.Brokers, ",")}
	if s.CA != "" {
		options = append(options, "-Xsecurity.protocol=SASL_SSL", "-Xssl.ca.location="+s.CA, "-Xsasl.mechanism=SCRAM-SHA-512",
			"-Xsasl.username=admin", "-Xsasl.password="+s.Password)
	}
	return rig.Command(k.t, "kcat", append(options, args...)...)
}

func (k *kcat) do(r request) (out reply, err error) {
	switch r.Verb {
	case "producer": // each send is a process of its own
	case "send":
		lines := map[int32]string{}
		for _, x := range r.Records {
			lines[x.Partition] += x.Key + " " + x.Value + "\n"
		}
		for partition, input := range lines {
			cmd := k.command(r.settings, "-P", "-t", r.Topic, "-p", fmt.Sprint(partition), "-K", " ", "-H", "h=v",
				"-Xcompression.codec="+cmp.Or(r.Codec, "none"), fmt.Sprint("-Xenable.idempotence=", r.Idempotent))
			cmd.Stdin = strings.NewReader(input)
			if _, stderr, err := rig.Try(cmd); err != nil {
				return out, fmt.Errorf("%w: %s", err, stderr)
			}
		}
	case "consumer":
		err = k.read(k.command(r.settings, "-G", r.Group, "-u", "-E", "-Xauto.offset.reset=earliest", "-f", `%p %o %k %s %h\n`, r.Topic))
	case "poll":
		out = k.poll()
	case "close":
		if k.leave != nil {
			err = k.leave()
		}
	case "offset-at":
		stdout, stderr, err := rig.Try(k.command(r.settings, "-Q", "-t", fmt.Sprintf("%s:0:%d", r.Topic, r.Number)))
		if err != nil {
			return out, fmt.Errorf("%w: %s", err, stderr)
		}
		_, offset, _ := strings.Cut(strings.TrimSpace(stdout), " offset ")
		out.Number, err = strconv.ParseInt(offset, 10, 64)
		return out, err
	default:
		err = errVerb
	}
	return out, err
}

func (k *kcat) read(cmd *exec.Cmd) error {
	stdout, err := cmd.StdoutPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return err
	}
	k.leave = func() error { return cmp.Or(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) }
	go func() {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var r record
			_, _ = fmt.Sscanf(lines.Text(), "%d %d %s %s h=%s", &r.Partition, &r.Offset, &r.Key, &r.Value, &r.Header) // what is missing shows in r
			k.add(r)
		}
	}()
	return nil
}
