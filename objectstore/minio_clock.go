package objectstore

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

// toleratedSkew is well within the 15 minutes by which a store lets a request's time differ from its own.
const toleratedSkew = 4 * time.Minute

// byStoresClock signs requests afresh while this machine's clock is far from the store's, which shows in a
// refusal's date. The AWS SDK does so by itself, and MinIO's client cannot.
func byStoresClock(send wire.RoundTripper, creds *credentials.Credentials, region string) wire.RoundTripper {
	var skew atomic.Int64
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	return func(request *http.Request) (*http.Response, error) {
		if by := time.Duration(skew.Load()); by.Abs() > toleratedSkew && request.Header.Get("Authorization") != "" {
			keys, err := creds.GetWithContext(nil)
			if err != nil {
				return nil, err
			}
			request = request.Clone(request.Context())
			err = signer.SignHTTP(request.Context(),
				aws.Credentials{AccessKeyID: keys.AccessKeyID, SecretAccessKey: keys.SecretAccessKey, SessionToken: keys.SessionToken},
				request, request.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now().Add(by))
			if err != nil {
				return nil, err
			}
		}
		response, err := send(request)
		if err == nil && response.StatusCode == http.StatusForbidden {
			if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
				skew.Store(int64(time.Until(date)))
			}
		}
		return response, err
	}
}
