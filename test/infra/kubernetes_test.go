//go:build infra

package infra

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/test/rig"
)

const (
	adminToken = "test-admin"
	namespace  = "streams"
	inCore     = "/api/v1/namespaces/" + namespace
	inApps     = "/apis/apps/v1/namespaces/" + namespace
)

// kubernetes is a real API server on loopback. No pod can run on it, so pod does a kubelet's work with processes.
type kubernetes struct {
	t                *testing.T
	addr, kubeconfig string
	authority        *rig.Authority
	client           *http.Client
	// addrs holds the loopback address that stands for each "pod:port".
	addrs map[string]string
	// volumes is where pods' files lie.
	volumes string
}

func startKubernetes(t *testing.T) *kubernetes {
	dir := t.TempDir()
	k := &kubernetes{t: t, addr: rig.FreeAddr(t), kubeconfig: filepath.Join(dir, "kubeconfig"), authority: rig.NewAuthority(t), addrs: map[string]string{}, volumes: t.TempDir()}
	k.client = &http.Client{Transport: &http.Transport{TLSClientConfig: k.authority.ClientTLS(t)}}
	own := k.authority.Issue(t, "kube-apiserver")
	write(t, filepath.Join(dir, "tokens"), adminToken+",admin,1,system:masters\n")
	write(t, k.kubeconfig, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": %q}}],
		"users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, k.addr, k.authority.File, adminToken))
	host, port, _ := net.SplitHostPort(k.addr)
	rig.Start(t, "kube-apiserver", rig.Command(t, "kube-apiserver", "--etcd-servers", rig.StartEtcd(t, 1, "--unsafe-no-fsync").URLs(),
		"--bind-address", host, "--advertise-address", host, "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--tls-cert-file", own.CertFile, "--tls-private-key-file", own.KeyFile, "--token-auth-file", filepath.Join(dir, "tokens"),
		"--authorization-mode", "RBAC", "--service-cluster-ip-range", "10.0.0.0/24", "--service-account-issuer", "https://"+k.addr,
		"--service-account-key-file", own.CertFile, "--service-account-signing-key-file", own.KeyFile), func() error { return k.try("GET", "/readyz", "", nil) })

	k.post("/api/v1/namespaces", `{"metadata": {"name": "`+namespace+`", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`, nil)
	k.post(inCore+"/serviceaccounts", `{"metadata": {"name": "default"}}`, nil)
	for i := range 3 {
		k.post("/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": "node-%d", "labels": {"topology.kubernetes.io/zone": "zone-%[1]d"}}}`, i), nil)
	}
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} { // with any content: the operator's own definitions are not to be had
		k.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{"metadata": {"name": "%ss.monitoring.coreos.com"},
			"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"plural": "%[1]ss", "kind": %q}, "versions": [{"name": "v1",
			"served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, strings.ToLower(kind), kind), nil)
	}
	return k
}

func (k *kubernetes) try(method, path, body string, answer any) error {
	request, err := http.NewRequest(method, "https://"+k.addr+path, strings.NewReader(body))
	rig.Must(k.t, err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	request.Header.Set("Content-Type", "application/json")
	response, err := k.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s %s: %s", method, path, text)
	}
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func (k *kubernetes) get(path string, answer any) {
	k.t.Helper()
	rig.Must(k.t, k.try("GET", path, "", answer))
}

func (k *kubernetes) post(path, body string, answer any) {
	k.t.Helper()
	rig.Must(k.t, k.try("POST", path, body, answer))
}

func (k *kubernetes) secret(name string) map[string][]byte {
	k.t.Helper()
	var secret struct{ Data map[string][]byte }
	k.get(inCore+"/secrets/"+name, &secret)
	return secret.Data
}

func (k *kubernetes) addSecret(name string, data map[string]string) {
	text, err := json.Marshal(map[string]any{"metadata": map[string]string{"name": name}, "stringData": data})
	rig.Must(k.t, err)
	k.post(inCore+"/secrets", string(text), nil)
}

func (k *kubernetes) addrOf(pod, port string) string {
	if k.addrs[pod+":"+port] == "" {
		k.addrs[pod+":"+port] = rig.FreeAddr(k.t)
	}
	return k.addrs[pod+":"+port]
}

type podSpec struct {
	ServiceAccountName string
	Volumes            []struct {
		Name      string
		Secret    struct{ SecretName string }
		Projected any
	}
	Containers []struct {
		Command, Args []string
		VolumeMounts  []struct{ Name, MountPath string }
		EnvFrom       []struct{ SecretRef struct{ Name string } }
		Env           []struct {
			Name, Value string
			ValueFrom   struct {
				FieldRef     struct{ FieldPath string }
				SecretKeyRef struct{ Name, Key string }
			}
		}
		Ports []struct {
			Name          string
			ContainerPort int
		}
		StartupProbe, LivenessProbe, ReadinessProbe struct {
			HTTPGet struct{ Path, Port, Scheme string }
		}
	}
}

// pod is a container's command and environment, with its volumes in a folder and its addresses on loopback.
type pod struct {
	*rig.Process
	k         *kubernetes
	name      string
	spec      podSpec
	args, env []string
}

var (
	reference = regexp.MustCompile(`\$\(\w+\)`)
	// podAddress is a listener, or a name that begins with a pod's.
	podAddress = regexp.MustCompile(`0\.0\.0\.0:(\d+)|([a-z-]+-\d+)(\.[a-z.-]+):(\d+)`)
)

// pod makes one from a workload's template, once the API server would admit it to a restricted namespace.
func (k *kubernetes) pod(workload, name string, node int) *pod {
	k.t.Helper()
	var owner struct {
		Spec struct {
			Template struct{ Spec json.RawMessage }
		}
	}
	k.get(workload, &owner)
	p, template := &pod{k: k, name: name}, owner.Spec.Template.Spec
	rig.Must(k.t, json.Unmarshal(template, &p.spec))
	if strings.Contains(workload, "etcd") { // the StatefulSet's controller adds the claim
		template = bytes.Replace(template, []byte(`"volumes":[`), []byte(`"volumes":[{"name":"data","persistentVolumeClaim":{"claimName":"data"}},`), 1)
	}
	k.post(inCore+"/pods?dryRun=All", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": %s}`, name, template), nil)

	container, mounts := p.spec.Containers[0], p.mount()
	values := map[string]string{}
	expand := func(text string) string {
		text = reference.ReplaceAllStringFunc(text, func(ref string) string { return values[strings.Trim(ref, "$()")] })
		return podAddress.ReplaceAllStringFunc(mounts.Replace(text), p.onLoopback)
	}
	for _, from := range container.EnvFrom {
		for name, value := range k.secret(from.SecretRef.Name) {
			values[name] = string(value)
		}
	}
	for _, v := range container.Env {
		if from := v.ValueFrom; from.SecretKeyRef.Name != "" {
			values[v.Name] = string(k.secret(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
		} else {
			values[v.Name] = expand(v.Value) + map[string]string{"metadata.name": name, "spec.nodeName": fmt.Sprint("node-", node)}[from.FieldRef.FieldPath]
		}
	}
	values["KUBERNETES_SERVICE_HOST"], values["KUBERNETES_SERVICE_PORT"], _ = net.SplitHostPort(k.addr)
	for name, value := range values {
		p.env = append(p.env, name+"="+value)
	}
	for _, arg := range container.Args {
		p.args = append(p.args, expand(arg))
	}
	return p
}

// onLoopback fails the test on a name in the cluster for which no Service would answer.
func (p *pod) onLoopback(address string) string {
	parts := podAddress.FindStringSubmatch(address)
	if parts[1] != "" {
		return p.k.addrOf(p.name, parts[1])
	}
	if service, inside := strings.CutSuffix(parts[2]+parts[3], "."+namespace+".svc.cluster.local"); inside {
		p.k.get(inCore+"/services/"+service[strings.Index(service, ".")+1:], nil)
	}
	return p.k.addrOf(parts[2], parts[4])
}

// mount writes the pod's volumes, and returns what turns their paths into those of the files.
func (p *pod) mount() *strings.Replacer {
	var pairs []string
	for _, mount := range p.spec.Containers[0].VolumeMounts {
		dir, files := filepath.Join(p.k.volumes, p.name, mount.Name), map[string][]byte{}
		rig.Must(p.k.t, os.MkdirAll(dir, 0o700))
		for _, volume := range p.spec.Volumes {
			switch {
			case volume.Name != mount.Name:
			case volume.Projected != nil:
				var issued struct{ Status struct{ Token string } }
				p.k.post(inCore+"/serviceaccounts/"+p.spec.ServiceAccountName+"/token", "{}", &issued)
				files["token"], files["ca.crt"] = []byte(issued.Status.Token), []byte(read(p.k.t, p.k.authority.File))
			default:
				files = p.k.secret(volume.Secret.SecretName)
			}
		}
		for name, data := range files {
			write(p.k.t, filepath.Join(dir, name), string(data))
		}
		pairs = append(pairs, mount.MountPath, dir)
	}
	return strings.NewReplacer(pairs...)
}

// exec runs the image's program with other arguments, as `kubectl exec` does.
func (p *pod) exec(args ...string) *exec.Cmd {
	cmd := rig.Millrace(p.k.t, args...)
	if len(p.spec.Containers[0].Command) > 0 {
		cmd = rig.EtcdCommand(p.k.t, args...)
	}
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "AWS_ACCESS") || strings.HasPrefix(v, "AWS_SECRET") })
	cmd.Env = append(cmd.Env, p.env...)
	return cmd
}

func (p *pod) start() *pod {
	p.Process = rig.Start(p.k.t, p.name, p.exec(p.args...), nil)
	return p
}

// awaitProbes waits until all three pass.
func (p *pod) awaitProbes() {
	c := p.spec.Containers[0]
	for _, probe := range []struct{ Path, Port, Scheme string }{c.StartupProbe.HTTPGet, c.LivenessProbe.HTTPGet, c.ReadinessProbe.HTTPGet} {
		var addr string
		for _, port := range c.Ports {
			if port.Name == probe.Port {
				addr = p.k.addrOf(p.name, fmt.Sprint(port.ContainerPort))
			}
		}
		rig.Eventually(p.k.t, p.name+probe.Path, func() error {
			if !p.Running() {
				p.k.t.Fatalf("%s has ended", p.name)
			}
			response, err := p.k.client.Get(strings.ToLower(probe.Scheme) + "://" + addr + probe.Path)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			return rig.Differs(http.StatusOK, response.StatusCode)
		})
	}
}

// startSet starts a StatefulSet's first pods, each on a node of its own.
func (k *kubernetes) startSet(name string, count int) (pods []*pod) {
	for i := range count {
		pods = append(pods, k.pod(inApps+"/statefulsets/"+name, fmt.Sprint(name, "-", i), i).start())
	}
	for _, p := range pods {
		p.awaitProbes()
	}
	return pods
}
