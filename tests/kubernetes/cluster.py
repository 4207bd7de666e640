"""A Kubernetes of one machine: the real etcd, API server and controllers, and a stand-in for the kubelet.

    cluster.py PROGRAMS DIRECTORY IMAGE=BINARY...

It must run as root, in a network namespace of its own, and as the first process of a PID namespace so
that all ends with it. It writes DIRECTORY/kubeconfig, prints "ready", and then answers each input line
[method, path, body] with the API server's [status, answer].
"""

import http.client
import json
import secrets
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

from kubelet import API_PORT, Kubelet

CONTROLLERS = [
    "disruption",
    "garbagecollector",
    "pvc-protection",
    "root-ca-cert-publisher",
    "serviceaccount",
    "statefulset",
]


class Api:
    def __init__(self, authority: Path, token: str) -> None:
        self.tls = ssl.create_default_context(cafile=authority)
        self.token = token

    def __call__(self, method: str, path: str, body: object = None) -> tuple[int, dict]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = http.client.HTTPSConnection("127.0.0.1", API_PORT, context=self.tls)
        try:
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, json.load(answer) if "json" in answer.getheader("Content-Type", "") else {}
        finally:
            connection.close()


def start_control_plane(programs: Path, home: Path) -> Api:
    key, certificate, token = home / "key.pem", home / "certificate.pem", secrets.token_hex(16)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kubernetes -addext subjectAltName=IP:127.0.0.1"
    leaf = ["-addext", "basicConstraints=critical,CA:FALSE", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *leaf], check=True, capture_output=True)
    (home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{API_PORT}", "certificate-authority": str(certificate)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (home / "kubeconfig").write_text(json.dumps(config))

    def run(program: str, *arguments: str) -> subprocess.Popen:
        with (home / f"{program}.out").open("w") as log:
            return subprocess.Popen([programs / program, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    etcd = "http://127.0.0.1:2379"
    run(
        "etcd",
        f"--data-dir={home}/etcd",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        "--listen-peer-urls=http://127.0.0.1:2380",
    )
    server = run(
        "kube-apiserver",
        f"--etcd-servers={etcd}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={API_PORT}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={home}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/24",
    )
    api = Api(certificate, token)

    def is_ready() -> bool:
        try:
            return api("GET", "/readyz")[0] == 200
        except OSError:
            return False

    while not is_ready():
        if server.poll() is not None:
            sys.exit((home / "kube-apiserver.out").read_text())
        time.sleep(0.2)
    run(
        "kube-controller-manager",
        f"--kubeconfig={home}/kubeconfig",
        f"--controllers={','.join(CONTROLLERS)}",
        f"--root-ca-file={certificate}",
        "--leader-elect=false",
        "--secure-port=0",
    )
    return api


def main() -> None:
    programs, home, *images = sys.argv[1:]
    api = start_control_plane(Path(programs), Path(home))
    kubelet = Kubelet(api, Path(home), dict(image.split("=") for image in images))

    def answer() -> None:
        print("ready", flush=True)
        for line in sys.stdin:
            print(json.dumps(api(*json.loads(line))), flush=True)

    answering = threading.Thread(target=answer, daemon=True)
    answering.start()
    while answering.is_alive():
        kubelet.sync()
        time.sleep(0.3)


if __name__ == "__main__":
    main()
