#!/bin/sh
# Serves a file over a Unix socket, across a reload. Started by root, the workers give up root.
set -eu
seq 50000 >page
cat >nginx.conf <<END
daemon off; worker_processes 2; pid nginx.pid; events {}
http {
    access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen unix:$PWD/socket; root $PWD; }
}
END
/usr/sbin/nginx -p "$PWD" -c nginx.conf -e errors &
fetch() { curl -sf --noproxy '*' --unix-socket socket "http://localhost/page?[1-$1]"; }
until fetch 1 >/dev/null; do sleep 0.05; done
fetch 200 | cksum
kill -HUP $!
sleep 0.5
fetch 200 | cksum
kill -QUIT $!
wait $!
