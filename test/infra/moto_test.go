//go:build infra

package infra

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/millrace/millrace/test/rig"
)

// moto is the URL of an AWS emulator on loopback.
type moto string

func startMoto(t *testing.T) moto {
	addr := rig.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	rig.Start(t, "moto", rig.Command(t, "moto_server", "-H", host, "-p", port), rig.Listens(addr))
	return moto("http://" + addr)
}

// call makes a request to one of AWS's JSON APIs.
func (m moto) call(t *testing.T, service, target string, in, out any) {
	t.Helper()
	body, err := json.Marshal(in)
	rig.Must(t, err)
	req, err := http.NewRequest(http.MethodPost, string(m), strings.NewReader(string(body)))
	rig.Must(t, err)
	req.Header.Set("Content-Type", "application/x-amz-json-1.1")
	req.Header.Set("X-Amz-Target", target)
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/"+service+"/aws4_request")
	resp, err := http.DefaultClient.Do(req)
	rig.Must(t, err)
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s %v %s", target, resp.Status, err, body)
	}
	rig.Must(t, json.Unmarshal(body, out))
}

// secret returns the fields of a version of a secret, or of its latest.
func (m moto) secret(t *testing.T, arn, version string) (fields map[string]string) {
	t.Helper()
	in := map[string]string{"SecretId": arn}
	if version != "" {
		in["VersionId"] = version
	}
	var out struct{ SecretString string }
	m.call(t, "secretsmanager", "secretsmanager.GetSecretValue", in, &out)
	rig.Must(t, json.Unmarshal([]byte(out.SecretString), &fields))
	return fields
}

// task returns the command, health check and environment that ECS would give an agent.
func (m moto) task(t *testing.T, family string) (command, health, env []string) {
	var out struct {
		TaskDefinition struct {
			ContainerDefinitions []struct {
				Command              []string
				HealthCheck          struct{ Command []string }
				Environment, Secrets []struct{ Name, Value, ValueFrom string }
			}
		}
	}
	m.call(t, "ecs", "AmazonEC2ContainerServiceV20141113.DescribeTaskDefinition", map[string]string{"taskDefinition": family}, &out)
	container := out.TaskDefinition.ContainerDefinitions[0]
	for _, v := range container.Environment {
		env = append(env, v.Name+"="+v.Value)
	}
	for _, v := range container.Secrets {
		parts := strings.Split(v.ValueFrom, ":") // an ARN of seven parts, a key, a stage and a version
		env = append(env, v.Name+"="+m.secret(t, strings.Join(parts[:7], ":"), parts[9])[parts[7]])
	}
	return container.Command, container.HealthCheck.Command, env
}

const motoProvider = `provider "aws" {
  access_key                  = "test"
  secret_key                  = "test"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  s3_use_path_style           = true
  max_retries                 = 4 # moto's threads share state without locks
}
`

// onMoto returns a configuration whose provider talks to a new emulator.
func onMoto(t *testing.T, path string) (moto, *workspace) {
	aws, w := startMoto(t), newWorkspace(t, path)
	w.env = append(w.env, "AWS_ENDPOINT_URL="+string(aws), "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false")
	write(t, filepath.Join(w.dir, "moto_override.tf"), motoProvider)
	// moto does not speak the protocol in which the provider makes alarms, so those are tested only on mocks.
	// It has no Instance Connect, and forgets some settings, which would then show in every plan.
	const forgotten = "resource %s {\n  lifecycle {\n    ignore_changes = [%s]\n  }\n}\n"
	zone := fmt.Sprintf(forgotten, `"aws_route53_zone" "this"`, "vpc")
	for module, overrides := range map[string]string{
		"etcd":      zone + `resource "aws_ec2_instance_connect_endpoint" "this" { count = 0 }`,
		"agents":    fmt.Sprintf(forgotten, `"aws_ecs_service" "agent"`, "health_check_grace_period_seconds"),
		"colocated": zone,
	} {
		write(t, filepath.Join(w.dir, "../modules", module, "alarms.tf"), "")
		write(t, filepath.Join(w.dir, "../modules", module, "moto_override.tf"), overrides)
	}
	return aws, w
}

func TestTheExampleOnMoto(t *testing.T) {
	t.Parallel()
	aws, w := onMoto(t, "infra/example")
	configure := func(etcdVersion string) {
		archive := "etcd-" + etcdVersion + "-linux-amd64.tar.gz"
		write(t, filepath.Join(w.dir, archive), "moto boots no instance, so nothing unpacks "+archive)
		// Three agents need no autoscaling, which moto lacks.
		write(t, filepath.Join(w.dir, "terraform.tfvars"), fmt.Sprintf(
			"region = \"eu-west-1\"\nbucket = \"records\"\nimage_tag = \"v1\"\nmax_agents = 3\netcd_archive = %q\n", archive))
	}
	configure("v3.6.17")
	w.run("apply", "-auto-approve", "-parallelism=50")
	w.planIsEmpty()
	t.Run("cluster.sh", func(t *testing.T) { tryClusterScript(t, w) })

	// moto speaks plain HTTP here, and the bucket's TLS-only policy makes it refuse the agent.
	rig.Must(t, aws.s3(t).SetBucketPolicy(t.Context(), "records", ""))
	t.Run("an agent runs as its task definition says", func(t *testing.T) { runTask(t, aws, w) })

	// An upgrade touches no member by itself, and replacing one keeps its volume.
	configure("v3.6.18")
	plan := w.run("plan", "-refresh=false", "-replace=module.etcd.aws_instance.member[1]")
	if strings.Count(plan, "# module.etcd.aws_instance.") != 1 || strings.Count(plan, "# module.etcd.aws_volume_attachment.") != 1 ||
		strings.Contains(plan, "# module.etcd.aws_ebs_volume.") || !strings.Contains(plan, "v3.6.18-linux-amd64.tar.gz' /var/tmp") {
		t.Errorf("replacing one member plans this:\n%s", plan)
	}

	out, err := w.command("destroy", "-auto-approve", "-refresh=false", "-parallelism=50").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "BucketNotEmpty") {
		t.Fatalf("destroying a bucket that holds records: %v\n%s", err, out)
	}
	aws.emptyBucket(t, "records")
	w.run("destroy", "-auto-approve", "-refresh=false")
	if left := w.run("state", "list"); left != "" {
		t.Errorf("still there:\n%s", left)
	}
}

func (m moto) s3(t *testing.T) *minio.Client {
	client, err := minio.New(strings.TrimPrefix(string(m), "http://"),
		&minio.Options{Creds: credentials.NewStaticV4("test", "test", ""), Region: "eu-west-1"})
	rig.Must(t, err)
	return client
}

func (m moto) emptyBucket(t *testing.T, name string) {
	client := m.s3(t)
	for object := range client.ListObjects(t.Context(), name, minio.ListObjectsOptions{Recursive: true}) {
		rig.Must(t, object.Err)
		if !strings.HasPrefix(object.Key, "millrace/") {
			t.Errorf("%s lies outside the prefix that the agents' role may write", object.Key)
		}
		rig.Must(t, client.RemoveObject(t.Context(), name, object.Key, minio.RemoveObjectOptions{}))
	}
}

// startEtcdFor starts one that demands a client certificate from that authority. Its own is for loopback, from the one that it returns.
func startEtcdFor(t *testing.T, clientsAuthority string) (url, ownAuthority string) {
	dir, authority := t.TempDir(), rig.NewAuthority(t)
	write(t, filepath.Join(dir, "clients.pem"), clientsAuthority)
	etcd, peer, own := "https://"+rig.FreeAddr(t), "http://"+rig.FreeAddr(t), authority.Issue(t, "etcd")
	member := rig.Start(t, "etcd", rig.EtcdCommand(t, "--data-dir", filepath.Join(dir, "etcd"), "--listen-peer-urls", peer,
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--cert-file", own.CertFile, "--key-file", own.KeyFile,
		"--client-cert-auth", "--trusted-ca-file", filepath.Join(dir, "clients.pem")), nil)
	rig.Eventually(t, "etcd to serve", func() error {
		if log := member.Log(); !strings.Contains(log, "ready to serve client requests") {
			return errors.New(log)
		}
		return nil
	})
	return etcd, read(t, authority.File)
}

// runTask changes only the addresses of the task, which must be on loopback, and so drops the host name check.
func runTask(t *testing.T, aws moto, w *workspace) {
	command, health, env := aws.task(t, "millrace-agent-1")
	value := func(name string) string {
		for _, pair := range env {
			if text, ok := strings.CutPrefix(pair, name+"="); ok {
				return text
			}
		}
		t.Fatalf("the task has no %s", name)
		return ""
	}
	advertised, _, _ := net.SplitHostPort(command[slices.Index(command, "--advertise")+1])
	bootstrap, _, _ := net.SplitHostPort(w.run("output", "-raw", "bootstrap"))
	served, err := tls.X509KeyPair([]byte(value("MILLRACE_TLS_CERT_PEM")), []byte(value("MILLRACE_TLS_KEY_PEM")))
	rig.Must(t, err)
	rig.Must(t, served.Leaf.VerifyHostname(advertised))
	rig.Must(t, served.Leaf.VerifyHostname(bootstrap))

	dir := t.TempDir()
	etcd, authority := startEtcdFor(t, value("MILLRACE_ETCD_CA_PEM"))
	ecs := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"AvailabilityZone": "eu-west-1b"}`)
	}))
	defer ecs.Close()
	addr := rig.FreeAddr(t)
	command[slices.Index(command, "--advertise")+1] = addr
	onLoopback := []string{"MILLRACE_LISTEN=" + addr, "MILLRACE_HTTP=" + rig.FreeAddr(t), "MILLRACE_ETCD=" + etcd,
		"MILLRACE_ETCD_CA_PEM=" + value("MILLRACE_ETCD_CA_PEM") + authority,
		"ECS_CONTAINER_METADATA_URI_V4=" + ecs.URL, "AWS_ENDPOINT_URL=" + string(aws), "TMPDIR=" + dir}
	inTask := func(args ...string) *exec.Cmd {
		cmd := rig.Millrace(t, args...)
		cmd.Env = slices.Concat(cmd.Env, env, onLoopback)
		return cmd
	}
	agent := rig.Start(t, "agent", inTask(command...), func() error { return inTask(health[2:]...).Run() })

	properties := filepath.Join(dir, "client.properties")
	write(t, properties, strings.Replace(w.run("output", "-raw", "client_properties"), bootstrap+":9092", addr, 1)+
		"ssl.endpoint.identification.algorithm=\n")
	produce := rig.Millrace(t, "produce", "orders", "--client-config", properties)
	produce.Stdin = strings.NewReader("tea\n")
	rig.Run(t, produce)

	// The next task has nothing cached, so it reads from the bucket.
	if code := agent.Terminate(); code != 0 || !strings.Contains(agent.Log(), `"zone":"eu-west-1b"`) {
		t.Errorf("exit code %d, and this log, which should name the zone:\n%s", code, agent.Log())
	}
	agent.Restart()
	if got := rig.Run(t, rig.Kafka4.Tool(t, "console-consumer", "--bootstrap-server", addr, "--command-config", properties,
		"--topic", "orders", "--partition", "0", "--offset", "0", "--max-messages", "1")); got != "tea\n" {
		t.Errorf("Kafka's consumer read %q", got)
	}

	// The runbooks' commands need nothing but the tools' task.
	_, _, env = aws.task(t, "millrace-tools")
	env = append(env, "MILLRACE_BROKERS="+addr, "MILLRACE_CLIENT_CONFIG_TEXT="+value("MILLRACE_CLIENT_CONFIG_TEXT")+"ssl.endpoint.identification.algorithm=\n")
	for args, want := range map[string]string{"check": "both hold", "verify": "0 problems", "repair": "", "upgrade finalize": "already"} {
		if got := rig.Run(t, inTask(strings.Fields(args)...)); !strings.Contains(got, want) {
			t.Errorf("%s printed %s", args, got)
		}
	}
	agent.Terminate()
	rig.Run(t, inTask("recover", "--quiet-period=100ms", "--etcd-prefix=/recovered/"))
}
