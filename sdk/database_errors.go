package sdk

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// databasePatience is how long a failure that should pass is retried: enough for a fail-over.
	databasePatience = time.Minute
	// Deadlocks are over at once, so the first wait is short.
	firstDatabaseWait, longestDatabaseWait = 20 * time.Millisecond, 2 * time.Second
)

// passing marks a failure of the database that another attempt may cure.
type passing struct{ error }

func passingIf(passes bool, err error) error {
	if _, already := err.(passing); passes && !already {
		return passing{err}
	}
	return err
}

// ownFailure is for the store's own statements, whose network errors can only be the database's. It passes nil through.
func ownFailure(op string, err error) error {
	if err == nil {
		return nil
	}
	return passingIf(isContention(err) || isDisconnection(err), fmt.Errorf("%s: %w", op, err))
}

func retryDatabase(ctx context.Context, logger *slog.Logger, attempt func() error) error {
	var deadline time.Time
	for failures := 1; ; failures++ {
		err := attempt()
		if err != nil && ctx.Err() != nil { // drivers have many words for it
			return ctx.Err()
		}
		failed, passes := err.(passing)
		if !passes {
			return err
		}
		if failures == 1 {
			deadline = time.Now().Add(databasePatience)
		} else if time.Now().After(deadline) {
			return failed.error
		}
		if logger != nil {
			logger.Warn("trying the database again", "err", failed.error)
		}
		// At random, so that two who have deadlocked do not meet again.
		if longest := doubling(firstDatabaseWait, longestDatabaseWait, failures); !sleep(ctx, longest/2+rand.N(longest/2)) {
			return ctx.Err()
		}
	}
}

// The driver of MariaDB and MySQL has its codes only in fields and text, and the SDK links no driver.
var mysqlError = regexp.MustCompile(`\bError (\d{4}) \((\w{5})\): `)

// codesOf returns an error's SQLSTATE and MySQL number, where it has them.
func codesOf(err error) (state, number string) {
	if coded, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return coded.SQLState(), ""
	}
	if err != nil {
		if match := mysqlError.FindStringSubmatch(err.Error()); match != nil {
			return match[2], match[1]
		}
	}
	return "", ""
}

// isContention holds for a deadlock, a serialization failure and a lock that was not granted in time.
func isContention(err error) bool {
	const lockWaitTimeout, changedSinceRead = "1205", "1020"
	state, number := codesOf(err)
	return slices.Contains([]string{"40001", "40P01", "55P03"}, state) || number == lockWaitTimeout || number == changedSinceRead ||
		strings.Contains(err.Error(), "database is locked") // SQLite
}

func isDuplicate(err error) bool {
	state, number := codesOf(err)
	return state == "23505" || number == "1062"
}

// isDisconnection also holds for a server that is stopping, starting or full.
func isDisconnection(err error) bool {
	const connectionKilled = "1927"
	state, number := codesOf(err)
	return strings.HasPrefix(state, "08") || strings.HasPrefix(state, "57P0") || state == "53300" || number == connectionKilled ||
		errors.Is(err, driver.ErrBadConn) || kindOf(err) == ErrNetwork || kindOf(err) == ErrTimeout ||
		strings.Contains(err.Error(), "invalid connection") || strings.Contains(err.Error(), "conn closed") // the MySQL driver and pgx
}
