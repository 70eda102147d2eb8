//go:build servers

package console

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/millrace/millrace/test/rig"
)

// tab is a Chromium tab that can reach nothing but loopback.
type tab struct {
	*testing.T
	ctx  context.Context
	base string
}

func openTab(t *testing.T, address string, more ...chromedp.ExecAllocatorOption) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(rig.Program(t, "chromium")), chromedp.WSURLReadTimeout(rig.Patience),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // as root it will not start otherwise
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	rig.Must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 760)))
	return tab{t, ctx, "http://" + address + "/#/"}
}

// another opens a tab of the same browser, in front.
func (b tab) another() tab {
	ctx, closeTab := chromedp.NewContext(b.ctx)
	b.Cleanup(closeTab)
	rig.Must(b.T, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 760)))
	return tab{b.T, ctx, b.base}
}

func (b tab) toFront() {
	_, err := chromedp.Call(b.ctx, page.BringToFront, cdp.Empty{})
	rig.Must(b.T, err)
}

// named is a script for the last link or button with this text.
func named(text string) string {
	return fmt.Sprintf("[...document.querySelectorAll('a, button')].findLast(e => e.innerText === %q)", text)
}

// click also empties the page if it leads to another, so that what follows waits for that.
func (b tab) click(text string) {
	b.Helper()
	b.becomes("!!"+named(text), "true")
	b.eval("(e => { e.click(); if (e.href) document.querySelector('main').replaceChildren() })(" + named(text) + ")")
}

func (b tab) becomes(script, want string) {
	b.Helper()
	rig.Eventually(b, script, func() error { return rig.Differs(want, b.eval(script)) })
}

func (b tab) eval(script string) string {
	b.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	rig.Must(b.T, err)
	return result
}

func (b tab) visit(path string, words ...string) {
	b.Helper()
	if strings.HasPrefix(b.eval("location.protocol"), "http") {
		b.eval(fmt.Sprintf("location.href === %[1]q || (document.querySelector('main').replaceChildren(), location.href = %[1]q)", b.base+path))
	} else {
		rig.Must(b.T, chromedp.Do(b.ctx, chromedp.Navigate(b.base+path)))
	}
	b.shows(words...)
}

// shows waits until the page's text has all the words.
func (b tab) shows(words ...string) {
	b.Helper()
	rig.Eventually(b, "the page", func() error {
		text := b.eval("document.body.innerText")
		for _, word := range words {
			if !strings.Contains(text, word) {
				return fmt.Errorf("%q is not in:\n%s", word, text)
			}
		}
		return nil
	})
}

func (b tab) press(keys string) {
	b.Helper()
	rig.Must(b.T, chromedp.Do(b.ctx, chromedp.KeyEvent(keys)))
}

// tabTo presses Tab until the focus is on something with this text or label.
func (b tab) tabTo(name string) {
	b.Helper()
	for range 90 {
		if b.press("\t"); strings.HasPrefix(b.eval("document.activeElement.ariaLabel ?? (document.activeElement.labels?.[0] ?? document.activeElement).innerText"), name) {
			return
		}
	}
	b.Fatalf("the keyboard does not reach %q", name)
}

func (b tab) picture(name string) {
	b.Helper()
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		rig.Must(b.T, err)
		png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		rig.Must(b.T, err)
		rig.Must(b.T, os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), png, 0o600))
	}
}
