package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
)

var unescapeName = strings.NewReplacer("=2C", ",", "=3D", "=")

// scramExchange is the server's side of RFC 5802, without channel binding. It is our own because
// librdkafka before 2.6.1 repeats its nonce in the final message, which Kafka takes and libraries do not.
type scramExchange struct {
	guard     *Guard
	mechanism Scram
	account   account

	header, nonce string
	// transcript is the first two messages, which the proofs sign.
	transcript string
}

func (x *scramExchange) step(ctx context.Context, message []byte) ([]byte, *Login, error) {
	if x.transcript == "" {
		reply, err := x.first(ctx, string(message))
		return reply, nil, err
	}
	return x.final(string(message))
}

// first reads "n,[a=user],n=user,r=nonce[,extensions]".
func (x *scramExchange) first(ctx context.Context, message string) ([]byte, error) {
	parts := strings.Split(message, ",")
	if len(parts) < 4 || parts[0] != "n" && parts[0] != "y" {
		return nil, ErrLogin
	}
	name, hasName := strings.CutPrefix(parts[2], "n=")
	nonce, hasNonce := strings.CutPrefix(parts[3], "r=")
	if !hasName || !hasNonce || parts[1] != "" && parts[1] != "a="+name {
		return nil, ErrLogin
	}
	x.account = x.guard.account(ctx, unescapeName.Replace(name), x.mechanism)
	x.header, x.nonce = parts[0]+","+parts[1]+",", nonce+rand.Text()
	reply := fmt.Sprintf("r=%s,s=%s,i=%d", x.nonce, base64.StdEncoding.EncodeToString(x.account.credential.Salt), x.account.credential.Iterations)
	x.transcript = message[len(x.header):] + "," + reply
	return []byte(reply), nil
}

// final reads "c=header,r=nonce[,extensions],p=proof".
func (x *scramExchange) final(message string) ([]byte, *Login, error) {
	signed, encodedProof, _ := strings.Cut(message, ",p=")
	parts := strings.Split(signed, ",")
	proof, err := base64.StdEncoding.DecodeString(encodedProof)
	if err != nil || len(proof) != x.mechanism.KeyBytes() || len(parts) < 2 ||
		parts[0] != "c="+base64.StdEncoding.EncodeToString([]byte(x.header)) || !strings.HasSuffix(parts[1], x.nonce) {
		return nil, nil, ErrLogin
	}
	m, credential, whole := x.mechanism, x.account.credential, x.transcript+","+signed
	subtle.XORBytes(proof, proof, m.sign(credential.StoredKey, whole)) // which leaves the client's key
	if !hmac.Equal(m.digest(proof), credential.StoredKey) {
		return nil, nil, x.account.refusal
	}
	return []byte("v=" + base64.StdEncoding.EncodeToString(m.sign(credential.ServerKey, whole))), &x.account.login, nil
}
