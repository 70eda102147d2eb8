package segment

import "context"

// windowBytes is many chunks, or several frames, to a GET.
const windowBytes = 8 << 20

// Window is a Source for one goroutine that passes over an object from its start in small steps. It reads ahead.
type Window struct {
	Source Source

	name  string
	at    int64
	data  []byte
	toEnd bool
}

// Get implements Source.
func (w *Window) Get(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if offset < 0 || length < 0 {
		return w.Source.Get(ctx, name, offset, length)
	}
	if name != w.name || offset < w.at || offset+length > w.at+int64(len(w.data)) && !w.toEnd {
		asked := max(length, windowBytes)
		data, err := w.Source.Get(ctx, name, offset, asked)
		if err != nil {
			return nil, err
		}
		w.name, w.at, w.data, w.toEnd = name, offset, data, int64(len(data)) < asked
	}
	size := int64(len(w.data))
	return w.data[min(offset-w.at, size):min(offset-w.at+length, size)], nil
}
