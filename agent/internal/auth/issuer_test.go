package auth

import (
	"encoding/base64"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/millrace/millrace/test/rig"
)

func trusting(t *testing.T, issuer *rig.Issuer, claim string) *Issuer {
	i, err := NewIssuer(t.Context(), IssuerConfig{URL: issuer.URL, Audience: rig.Audience, UserClaim: claim, Logger: slog.New(slog.DiscardHandler)})
	rig.Must(t, err)
	return i
}

func TestOnlyASoundTokenNamesAUser(t *testing.T) {
	t.Parallel()
	issuer, now := rig.StartIssuer(t), time.Now()
	i := trusting(t, issuer, "email")
	with := func(claim string, value any) string {
		return issuer.Token("1234", map[string]any{"email": "ada@example.com", claim: value})
	}
	sound := with("aud", []string{"other", rig.Audience})
	login, err := i.check(t.Context(), sound, now)
	rig.Must(t, err)
	rig.Same(t, "ada@example.com", login.User)

	parts, encode := strings.Split(sound, "."), base64.RawURLEncoding.EncodeToString
	claims, _ := base64.RawURLEncoding.DecodeString(parts[1])
	for token, want := range map[string]string{
		with("exp", now.Unix()-1): "expired", with("exp", nil): "expired", with("nbf", now.Unix()+3000): "not before",
		with("aud", "other"): "audience", with("aud", nil): "audience", with("iss", issuer.URL+"/other"): "different provider",
		with("email", nil): "claim", with("email", 7): "claim", with("email_verified", false): "not verified",
		"a-password": "not a JWT", encode([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".": "not a JWT",
		oidctest.SignIDToken(make([]byte, 32), "k", "HS256", string(claims)):                               "not a JWT",
		parts[0] + "." + encode([]byte(strings.Replace(string(claims), "ada", "bob", 1))) + "." + parts[2]: "not a JWT",
	} {
		_, err := i.check(t.Context(), token, now)
		refused, _ := errors.AsType[failure](err)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error()+refused.cause, token) || want == "not a JWT" && refused.user != "" {
			t.Errorf("where %q was due: %v, for the user %q", want, err, refused.user)
		}
	}
}

func TestKeysAreCachedRotatedAndWithdrawn(t *testing.T) {
	t.Parallel()
	issuer := rig.StartIssuer(t)
	issuer.Down.Store(true)
	i, first := trusting(t, issuer, "sub"), issuer.Token("ada", nil)
	check := func(token string) error {
		_, err := i.check(t.Context(), token, time.Now())
		return err
	}
	rig.Same(t, true, i.Trouble() != nil && errors.Is(check(first), ErrIssuerUnreachable))
	issuer.Down.Store(false)
	rig.Eventually(t, "the keys to be cached", func() error {
		reads := issuer.KeyReads.Load()
		return errors.Join(check(first), check(first), rig.Differs(reads, issuer.KeyReads.Load()))
	})

	issuer.Rotate()
	second := issuer.Token("ada", nil)
	rig.Must(t, check(second))
	issuer.Down.Store(true)
	rig.Same(t, true, i.refresh(t.Context()) != nil)
	rig.Must(t, check(second))

	issuer.Down.Store(false)
	issuer.Rotate()
	rig.Eventually(t, "the withdrawal", func() error {
		return errors.Join(i.refresh(t.Context()), i.Trouble(), rig.Differs(true, check(second) != nil))
	})

	_, err := NewIssuer(t.Context(), IssuerConfig{URL: issuer.URL + "/", Logger: slog.New(slog.DiscardHandler)})
	rig.Same(t, true, err != nil && strings.Contains(err.Error(), "calls itself"))
}
