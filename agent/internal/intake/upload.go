package intake

import "context"

// put uploads an object, and hedges a slow put with a second one under the same name.
func (in *Intake) put(ctx context.Context, name string, object []byte) error {
	_, err := in.uploads.Do(ctx, int64(len(object)), func(ctx context.Context) ([]byte, error) {
		return object, in.Bucket.Put(ctx, name, object)
	})
	return err
}
