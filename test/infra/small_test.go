//go:build infra

package infra

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

// maxUserData is EC2's limit.
const maxUserData = 16 << 10

func TestTheSmallExampleOnMoto(t *testing.T) {
	t.Parallel()
	aws, w := onMoto(t, "infra/small")
	const archive = "etcd-v3.6.17-linux-arm64.tar.gz"
	write(t, filepath.Join(w.dir, archive), "")
	// What is uploaded stands in for the program, which would take moto long.
	write(t, filepath.Join(w.dir, "millrace"), "#!/bin/sh\nexec "+rig.Millrace(t).Path+` "$@"`)
	write(t, filepath.Join(w.dir, "terraform.tfvars"), "region = \"eu-west-1\"\nbucket = \"records\"\netcd_archive = \""+archive+"\"\n")
	w.run("apply", "-auto-approve", "-parallelism=50")
	w.planIsEmpty()
	if made := w.run("state", "list"); strings.Count(made, ".aws_instance.") != 3 || strings.Contains(made, "aws_vpc_endpoint.interface") {
		t.Errorf("it made:\n%s", made)
	}

	userData := w.value("module.etcd.aws_instance.member[1]", "user_data")
	syntax := rig.Command(t, "bash", "-n")
	syntax.Stdin = strings.NewReader(userData)
	if rig.Run(t, syntax); len(userData) > maxUserData {
		t.Errorf("the user data has %d bytes", len(userData))
	}
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(userData)[1]
	}

	// The script runs on the secrets that Terraform made. Only addresses change, and etcd's own certificate is for loopback.
	dir, addr := t.TempDir(), rig.FreeAddr(t)
	agentSecret, etcdSecret := aws.secret(t, setting("AGENT_SECRET"), ""), aws.secret(t, setting("ETCD_SECRET"), "")
	etcd, authority := startEtcdFor(t, etcdSecret["ca"])
	etcdSecret["ca"] += authority
	agentSecret["client.properties"] += "bootstrap.servers=" + addr + "\nssl.endpoint.identification.algorithm=\n"
	for name, secret := range map[string]map[string]string{"agent.json": agentSecret, "etcd.json": etcdSecret} {
		text, err := json.Marshal(secret)
		rig.Must(t, err)
		write(t, filepath.Join(dir, name), string(text))
	}
	write(t, filepath.Join(dir, "aws"), fakeAWS)
	rig.Must(t, aws.s3(t).SetBucketPolicy(t.Context(), "records", "")) // moto speaks plain HTTP here
	env := []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "AGENT_DIR=" + dir, "AGENT_SECRET=agent.json", "ETCD_SECRET=etcd.json",
		"CLUSTER=" + setting("CLUSTER"), "INDEX=" + setting("INDEX"), "QUOTA_BYTES=" + setting("QUOTA_BYTES"), "CLIENT_URLS=" + etcd,
		"UPLOADED=" + filepath.Join(w.dir, "millrace"), "AWS_ENDPOINT_URL=" + string(aws),
		"MILLRACE_LISTEN=" + addr, "MILLRACE_ADVERTISE=" + addr, "MILLRACE_HTTP=" + rig.FreeAddr(t)}
	script := func(args ...string) *exec.Cmd {
		cmd := rig.Command(t, "bash", append([]string{filepath.Join(w.dir, "../modules/colocated/agent.sh")}, args...)...)
		cmd.Env = append(cmd.Env, env...)
		return cmd
	}
	agent := rig.Start(t, "agent", script("start"), func() error { return script("run", "health").Run() })
	produce := script("run", "produce", "orders")
	produce.Stdin = strings.NewReader("tea\n")
	rig.Run(t, produce)
	for want, args := range map[string]string{
		"tea": "run consume orders --until-end", "eu-west-1b": "run status", "0 problems": "run verify", "Agent=1 --value 729": "report",
	} {
		if got := rig.Run(t, script(strings.Fields(args)...)); !strings.Contains(got, want) {
			t.Errorf("%s printed %s", args, got)
		}
	}
	if got := rig.Run(t, script("run", "topic", "describe", "orders", "--defaults")); !regexp.MustCompile(`millrace.ack.after +etcd`).MatchString(got) {
		t.Errorf("the topic is not quick: %s", got)
	}

	rig.Same(t, 0, agent.Terminate())
	rig.Must(t, os.Remove(filepath.Join(dir, "agent.json"))) // as when Secrets Manager is down
	agent.Restart()
}
