package objectstore

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"

	"github.com/millrace/millrace/objectstore/internal/wire"
)

// maxDocumentBytes bounds an XML answer. A page of a listing has 1,000 names of up to 1 KiB, perhaps escaped.
const maxDocumentBytes = 8 << 20

// checkAnswer refuses what did not come from the store, or means other than its status says. The client
// libraries would take a proxy's 404 for a missing object, and an error inside a 200 for an empty listing.
func checkAnswer(request *http.Request, response *http.Response) error {
	status, want := response.StatusCode, documentFor(request)
	switch ok := status/100 == 2; {
	case ok && want == "" && request.Method == http.MethodGet:
		return wire.CheckObject(response, request.Header.Get("Range"), "ETag")
	case status != http.StatusNotFound && (!ok || want == ""):
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentBytes))
	if _ = response.Body.Close(); err != nil {
		return err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	var document struct {
		XMLName       xml.Name
		Code, Message string
	}
	switch err := xml.Unmarshal(body, &document); {
	case err == nil && document.XMLName.Local == "Error" && document.Code != "":
		if status != http.StatusNotFound {
			return fmt.Errorf("the store answered %d with the error %.50s %.200q", status, document.Code, document.Message)
		}
	case err != nil || document.XMLName.Local != want || status == http.StatusNotFound:
		return wire.NotTheStore(status)
	}
	return nil
}

// documentFor returns the root element of the answer to a request whose empty answer would pass for a true one.
func documentFor(request *http.Request) string {
	switch query := request.URL.Query(); {
	case query.Has("list-type"):
		return "ListBucketResult"
	case query.Has("uploads") && request.Method == http.MethodGet:
		return "ListMultipartUploadsResult"
	case query.Has("delete"):
		return "DeleteResult"
	}
	return ""
}

func checkingAnswers(send wire.RoundTripper) wire.RoundTripper {
	return func(request *http.Request) (*http.Response, error) {
		response, err := send(request)
		if err != nil {
			return nil, err
		}
		if err := checkAnswer(request, response); err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	}
}
