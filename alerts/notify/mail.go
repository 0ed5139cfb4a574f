package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"net/smtp"
	"strings"
	"time"

	"github.com/vagus/vagus/internal/config"
)

// implicitTLSPort speaks TLS from the start. On any other, STARTTLS is used where the server offers it.
const implicitTLSPort = "465"

func sendMail(ctx context.Context, settings *config.Email, notice *Notice, externalURL string) error {
	host, port, _ := net.SplitHostPort(settings.Server) // the settings have been checked
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", settings.Server)
	if err != nil {
		return err
	}
	defer connection.Close()
	raw := connection
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	secure := &tls.Config{ServerName: host}
	if port == implicitTLSPort {
		connection = tls.Client(connection, secure)
	}
	client, err := smtp.NewClient(connection, host)
	if err != nil {
		return err
	}
	if offered, _ := client.Extension("STARTTLS"); offered {
		if err := client.StartTLS(secure); err != nil {
			return err
		}
	}
	// PlainAuth refuses to send a password in the clear, but to this machine.
	if settings.Username != "" {
		if err := client.Auth(smtp.PlainAuth("", settings.Username, string(settings.Password), host)); err != nil {
			return fmt.Errorf("sign in: %w", err)
		}
	}
	return transmit(client, settings, mailMessage(settings, notice, externalURL))
}

func address(text string) *mail.Address {
	parsed, _ := mail.ParseAddress(text) // the settings have been checked
	return parsed
}

func transmit(client *smtp.Client, settings *config.Email, message []byte) error {
	if err := client.Mail(address(settings.From).Address); err != nil {
		return err
	}
	for _, to := range settings.To {
		if err := client.Rcpt(address(to).Address); err != nil {
			return err
		}
	}
	w, err := client.Data()
	if err != nil {
		return err
	}
	_, err = w.Write(message)
	if err = errors.Join(err, w.Close()); err == nil {
		_ = client.Quit() // the server has the message
	}
	return err
}

func mailMessage(settings *config.Email, notice *Notice, externalURL string) []byte {
	var to []string
	for _, text := range settings.To {
		to = append(to, address(text).String())
	}
	const longestSubject = 120
	subject := []rune(strings.Join(strings.Fields(notice.title()), " "))
	var b bytes.Buffer
	for _, header := range [][2]string{
		{"From", address(settings.From).String()},
		{"To", strings.Join(to, ",\r\n ")},
		{"Subject", strings.ReplaceAll(encodeWords(string(subject[:min(len(subject), longestSubject)])), "?= =?", "?=\r\n =?")},
		{"Date", notice.Created.Format(time.RFC1123Z)},
		{"Message-ID", "<" + notice.ID + "@vagus>"}, // the same at each try, so that a copy can be dropped
		{"MIME-Version", "1.0"},
		{"Content-Type", "text/plain; charset=utf-8"},
		{"Content-Transfer-Encoding", "quoted-printable"},
	} {
		fmt.Fprintf(&b, "%s: %s\r\n", header[0], header[1])
	}
	b.WriteString("\r\n")
	body := quotedprintable.NewWriter(&b)
	_, _ = body.Write([]byte(notice.text(externalURL))) // a buffer does not fail
	_ = body.Close()
	return b.Bytes()
}

// encodeWords also defuses text that only looks like an encoded word, which a mail reader would decode.
func encodeWords(text string) string {
	return mime.QEncoding.Encode("utf-8", strings.ReplaceAll(text, "=?", "= ?"))
}
