package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
)

// algorithms leaves out "none", and those with a shared secret, for which a public key could be passed off.
var algorithms = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA}

// signatureCheck is the oidc.KeySet for one token. It keeps what the library's errors do not tell.
type signatureCheck struct {
	issuer      *Issuer
	signed      bool
	claims      map[string]any
	unreachable error
}

var errSignature = errors.New("it is not a JWT that is signed with one of the issuer's keys")

func (s *signatureCheck) VerifySignature(ctx context.Context, token string) (payload []byte, err error) {
	if payload, s.signed, s.unreachable = s.issuer.verifySignature(ctx, token); !s.signed {
		return nil, errSignature
	}
	return payload, json.Unmarshal(payload, &s.claims)
}

// check judges a token. Its errors repeat nothing of one that the issuer did not sign.
func (i *Issuer) check(ctx context.Context, token string, now time.Time) (Login, error) {
	signature := &signatureCheck{issuer: i}
	config := &oidc.Config{ClientID: i.Audience, SupportedSigningAlgs: algorithms, Now: func() time.Time { return now }}
	verified, err := oidc.NewVerifier(i.URL, signature, config).Verify(ctx, token)
	user, _ := signature.claims[i.UserClaim].(string)
	switch {
	case signature.unreachable != nil:
		return Login{}, failure{error: ErrIssuerUnreachable, cause: "cannot read the issuer's keys: " + signature.unreachable.Error()}
	case !signature.signed:
		err = errSignature
	case err != nil:
	case user == "" || len(user) > MaxUserBytes:
		err = fmt.Errorf("its claim %q is not a name of 1 to %d bytes", i.UserClaim, MaxUserBytes)
	case i.UserClaim == "email" && fmt.Sprint(signature.claims["email_verified"]) == "false":
		err = errors.New("its email address is not verified")
	default:
		return Login{User: user, Expires: verified.Expiry}, nil
	}
	cause := strings.TrimPrefix(err.Error(), "oidc: ")
	return Login{}, failure{errors.New("the token is refused: " + cause), user, cause}
}

var errBearerMessage = errors.New("the message is not OAUTHBEARER's")

// oauthBearer reads RFC 7628's message, "n,[a=user],^Aauth=Bearer token^A[extension^A...]^A". A refusal ends
// the exchange at once, as clients then show its cause.
func (g *Guard) oauthBearer(ctx context.Context, message []byte) ([]byte, *Login, error) {
	actAs, token, ok := parseBearerMessage(string(message))
	if !ok {
		return nil, nil, errBearerMessage
	}
	login, err := g.Issuer.check(ctx, token, g.Journal.Now())
	switch {
	case err != nil:
		return nil, nil, err
	case actAs != "" && actAs != login.User:
		err = errors.New("the client asks to be another user than its token names")
		return nil, nil, failure{err, login.User, err.Error()}
	}
	return []byte{}, &login, nil
}

func parseBearerMessage(message string) (actAs, token string, ok bool) {
	header, pairs, _ := strings.Cut(message, "\x01")
	parts := strings.Split(header, ",")
	if len(parts) != 3 || parts[0] != "n" && parts[0] != "y" || parts[1] != "" && !strings.HasPrefix(parts[1], "a=") {
		return "", "", false
	}
	for pair := range strings.SplitSeq(pairs, "\x01") {
		if scheme, token, _ := strings.Cut(pair, " "); strings.EqualFold(scheme, "auth=Bearer") {
			return unescapeName.Replace(strings.TrimPrefix(parts[1], "a=")), strings.TrimSpace(token), true
		}
	}
	return "", "", false
}
