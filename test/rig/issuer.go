package rig

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
)

// Audience is that of an Issuer's tokens, and ClientSecret the secret of all its clients.
const Audience, ClientSecret = "millrace", "a-client-secret"

// Issuer is an OIDC issuer on loopback. A client's id becomes the subject of its tokens.
type Issuer struct {
	URL string
	// Lifetime is that of the tokens that clients ask for, in seconds. Down makes every request fail.
	Lifetime atomic.Int64
	Down     atomic.Bool
	// Hiccup makes the next request fail.
	Hiccup atomic.Bool
	// These count the requests for tokens, those for keys, and those that came while it was down.
	Issued, KeyReads, Failed atomic.Int64

	t     T
	mu    sync.Mutex
	key   *rsa.PrivateKey
	keyID string
}

// StartIssuer starts one whose tokens last an hour.
func StartIssuer(t T) *Issuer {
	i := &Issuer{t: t}
	i.Lifetime.Store(3600)
	i.Rotate()
	server := httptest.NewUnstartedServer(http.HandlerFunc(i.serve))
	i.URL = "http://" + server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return i
}

// TokenURL is where clients get tokens.
func (i *Issuer) TokenURL() string { return i.URL + "/token" }

// Rotate replaces the signing key, and withdraws the one before.
func (i *Issuer) Rotate() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(i.t, err)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.key, i.keyID = key, rand.Text()
}

// Token signs a sound one for a user, with other claims laid over it. A claim that is nil is left out.
func (i *Issuer) Token(user string, other map[string]any) string {
	now := time.Now().Unix()
	claims := map[string]any{"iss": i.URL, "aud": Audience, "sub": user, "iat": now, "exp": now + i.Lifetime.Load(), "scope": "kafka"}
	maps.Copy(claims, other)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	text, _ := json.Marshal(claims)
	i.mu.Lock()
	defer i.mu.Unlock()
	return oidctest.SignIDToken(i.key, i.keyID, oidc.RS256, string(text))
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch client, secret, _ := r.BasicAuth(); {
	case i.Down.Load() || i.Hiccup.Swap(false):
		i.Failed.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path != "/token":
		if r.URL.Path == "/keys" {
			i.KeyReads.Add(1)
		}
		i.mu.Lock()
		documents := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: i.key.Public(), KeyID: i.keyID, Algorithm: oidc.RS256}}}
		i.mu.Unlock()
		documents.SetIssuer(i.URL)
		documents.ServeHTTP(w, r)
	case secret != ClientSecret || r.PostFormValue("grant_type") != "client_credentials":
		w.WriteHeader(http.StatusUnauthorized)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": "invalid_client"})
	default:
		i.Issued.Add(1)
		_ = json.NewEncoder(w).Encode(map[string]any{"access_token": i.Token(client, nil), "token_type": "Bearer", "expires_in": i.Lifetime.Load() - 1}) // its exp is rounded down
	}
}
