//go:build infra

package infra

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

const chart = root + "/infra/helm/millrace"

// helm never sees the developer's clusters or plugins.
func helm(t *testing.T, kubeconfig string, args ...string) *exec.Cmd {
	cmd, home := rig.Command(t, "helm", append(args, "--namespace", namespace)...), t.TempDir()
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig, "HOME="+home, "HELM_CACHE_HOME="+home, "HELM_CONFIG_HOME="+home, "HELM_DATA_HOME="+home)
	return cmd
}

func TestTheChartRefusesMistakes(t *testing.T) {
	t.Parallel()
	const store = "store=s3://records/prod,"
	rig.Run(t, helm(t, os.DevNull, "lint", "--strict", chart, "--set", store))
	for values, want := range map[string]string{
		"replicas=3":                                                 "--set store=",
		"store=s3://key:hunter2@records":                             "store",
		store + "replcas=5":                                          "replcas",
		store + "etcd.storgeClass=fast":                              "storgeClass",
		store + "ackAfter=disk":                                      "ackAfter",
		store + "external.domain=example.com":                        "tls.secret",
		store + "ackAfter=etcd,etcd.urls={http://etcd:2379}":         "etcd.shared=false",
		store + "autoscaling.enabled=true,autoscaling.maxReplicas=2": "maxReplicas",
	} {
		if _, stderr, err := rig.Try(helm(t, os.DevNull, "template", "millrace", chart, "--set", values)); err == nil || !strings.Contains(stderr, want) {
			t.Errorf("%s: %v, %s", values, err, stderr)
		}
	}
}

func TestTheChartOnARealAPIServer(t *testing.T) {
	t.Parallel()
	k, minio := startKubernetes(t), rig.StartMinIO(t)
	k.addSecret("bucket", map[string]string{"AWS_ACCESS_KEY_ID": rig.AccessKey, "AWS_SECRET_ACCESS_KEY": rig.SecretKey})
	files := k.authority.Issue(t, "agents")
	k.addSecret("certificate", map[string]string{"ca.crt": read(t, k.authority.File), "tls.crt": read(t, files.CertFile), "tls.key": read(t, files.KeyFile)})
	upgrade := func(values string) {
		t.Helper()
		rig.Run(t, helm(t, k.kubeconfig, "upgrade", "millrace", chart, "--reuse-values", "--set", values))
	}
	rig.Run(t, helm(t, k.kubeconfig, "install", "millrace", chart, "--set", "store=s3://records/prod"))
	password, etcdFiles := string(k.secret("millrace-superuser")["password"]), k.secret("millrace-etcd")
	pair, err := tls.X509KeyPair(etcdFiles["tls.crt"], etcdFiles["tls.key"])
	rig.Must(t, err)
	rig.Must(t, pair.Leaf.VerifyHostname("millrace-etcd-2.millrace-etcd."+namespace+".svc.cluster.local"))

	upgrade("storeSecret=bucket,store=" + rig.S3URL(minio.Addr, "prod"))
	members, agents := k.startSet("millrace-etcd", 3), k.startSet("millrace", 3)
	kcat := func(port, input string, args ...string) string {
		t.Helper()
		protocol := map[string]string{"9092": "SASL_PLAINTEXT", "9094": "SASL_SSL"}[port]
		cmd := rig.Command(t, "kcat", append(args, "-b", k.addrOf("millrace-0", port), "-t", "orders", "-X", "security.protocol="+protocol,
			"-X", "ssl.ca.location="+k.authority.File, "-X", "ssl.endpoint.identification.algorithm=none",
			"-X", "sasl.mechanism=SCRAM-SHA-512", "-X", "sasl.username=admin", "-X", "sasl.password="+password)...)
		cmd.Stdin = strings.NewReader(input)
		return rig.Run(t, cmd)
	}
	kcat("9092", "tea\n", "-P")
	rig.Same(t, "tea\n", kcat("9092", "", "-C", "-e"))
	prints := func(p *pod, args string, want ...string) {
		t.Helper()
		got := rig.Run(t, p.exec(strings.Fields(args)...))
		for _, text := range want {
			if !strings.Contains(got, text) {
				t.Errorf("%s does not print %q:\n%s", args, text, got)
			}
		}
	}
	prints(agents[0], "status", "zone-0", "zone-1", "zone-2")
	prints(agents[1], "check", "both hold")
	if _, _, err := rig.Try(agents[0].exec("verify", "--etcd-cert=", "--etcd-key=")); err == nil {
		t.Error("etcd lets in a client without a certificate")
	}

	// etcd is lost, and the chart's Job brings the cluster back.
	upgrade("recover=true")
	var set struct{ Spec struct{ Replicas int } }
	k.get(inApps+"/statefulsets/millrace", &set)
	rig.Same(t, 0, set.Spec.Replicas)
	for i := range 3 {
		rig.Same(t, 0, agents[i].Terminate())
	}
	for _, m := range members {
		m.Kill()
		rig.Must(t, os.RemoveAll(filepath.Join(k.volumes, m.name, "data")))
	}
	k.startSet("millrace-etcd", 3)
	job := k.pod("/apis/batch/v1/namespaces/"+namespace+"/jobs/millrace-recover", "millrace-recover", 0)
	rig.Run(t, job.exec(append(job.args, "--quiet-period=100ms")...))

	upgrade("recover=false,tls.secret=certificate,external.domain=kafka.example.com,external.sourceRanges={10.0.0.0/8},autoscaling.enabled=true," +
		"monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.loginSecret=login,ackAfter=etcd,env.MILLRACE_CACHE_SIZE=16777216," +
		`serviceAccount.annotations.eks\.amazonaws\.com/role-arn=arn:aws:iam::1:role/r,image.pullSecrets={registry},etcd.quotaGiB=4`)
	rig.Same(t, etcdFiles, k.secret("millrace-etcd"))
	agents = k.startSet("millrace", 2)
	kcat("9094", "cake\n", "-P")
	rig.Same(t, "tea\ncake\n", kcat("9094", "", "-C", "-e"))
	prints(agents[1], "upgrade finalize", "already")
	k.get(inCore+"/services/millrace-8-external", nil)
	k.get("/apis/autoscaling/v2/namespaces/"+namespace+"/horizontalpodautoscalers/millrace", nil)
	const inMonitoring = "/apis/monitoring.coreos.com/v1/namespaces/" + namespace
	k.get(inMonitoring+"/servicemonitors/millrace", nil)
	var rule struct{ Spec json.RawMessage }
	k.get(inMonitoring+"/prometheusrules/millrace", &rule)
	rules := filepath.Join(t.TempDir(), "rules.yml")
	write(t, rules, string(rule.Spec))
	want := fmt.Sprint(strings.Count(read(t, root+"/monitoring/alerts.yml"), "- alert:"), " rules")
	if got := rig.Run(t, rig.Command(t, "promtool", "check", "rules", rules)); !strings.Contains(got, want) {
		t.Errorf("want %s, got %s", want, got)
	}

	// A second release, on an etcd of the user's.
	rig.Run(t, helm(t, k.kubeconfig, "install", "other", chart, "--set",
		"storeSecret=bucket,store="+minio.StoreURL("other")+",auth.enabled=false,zoneFromNode=false,etcd.urls={"+rig.StartEtcd(t, 1).URLs()+"}"))
	prints(k.startSet("other", 1)[0], "topic create orders", "orders")
	if k.try("GET", inApps+"/statefulsets/other-etcd", "", nil) == nil {
		t.Error("the chart brings its etcd all the same")
	}
}
