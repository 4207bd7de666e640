"""Stands in for the scheduler, the kubelet, DNS, and the providers of volumes and load balancers.

Each pod's command runs as a local process with a new 127.x address, which DIRECTORY/hosts gives its
names. Network policies and resource limits are not enforced.
"""

import base64
import http.client
import ipaddress
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

API_PORT = 6443
USER = 1000
BALANCERS = "balancer.test"
HOSTS_BYTES = 8192
RESTART_SECONDS = 5
CONTAIN = Path(__file__).with_name("contain")

Api = Callable[..., tuple[int, dict]]


class Missing(Exception):
    """Something that a pod needs is not there yet."""


class Kubelet:
    def __init__(self, api: Api, home: Path, images: dict[str, str]) -> None:
        self.api, self.home, self.images = api, home, images
        self.pods: dict[str, Pod] = {}
        self.last_address = ipaddress.ip_address("127.1.0.0")
        (home / "hosts").touch()

    def get(self, path: str) -> dict:
        status, answer = self.api("GET", f"/api/v1/{path}")
        if status != 200:
            raise Missing(path)
        return answer

    def sync(self) -> None:
        for seen in self.get("pods")["items"]:
            uid = seen["metadata"]["uid"]
            if uid not in self.pods:
                self.last_address += 1
                self.pods[uid] = Pod(self, seen, str(self.last_address))
            self.pods[uid].seen = seen
        self.write_hosts()
        self.pods = {uid: pod for uid, pod in self.pods.items() if pod.sync()}

    def write_hosts(self) -> None:
        services = self.get("services")["items"]
        for service in services:
            if service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"]:
                self.assign_balancer(service["metadata"]["namespace"], service["metadata"]["name"])
        lines = ["127.0.0.1 localhost"]
        for pod in self.pods.values():
            meta, spec = pod.seen["metadata"], pod.seen["spec"]
            names = [spec["hostname"]]
            for service in services:
                name, wanted = service["metadata"]["name"], service["spec"]
                is_selected = "selector" in wanted and wanted["selector"].items() <= meta["labels"].items()
                if not is_selected or service["metadata"]["namespace"] != meta["namespace"]:
                    continue
                if not (pod.is_ready or wanted.get("publishNotReadyAddresses")):
                    continue
                domain = f"{name}.{meta['namespace']}.svc.cluster.local"
                if wanted["type"] == "LoadBalancer":
                    names.append(f"{name}.{BALANCERS}")
                elif wanted["clusterIP"] != "None":
                    names.append(domain)
                elif name == spec["subdomain"]:
                    names.append(f"{spec['hostname']}.{domain}")
            lines.append(" ".join([pod.address, *names]))
        # In place and never shorter, since it is mounted and being read.
        text, hosts = ("\n".join(lines) + "\n").ljust(HOSTS_BYTES, "\n"), self.home / "hosts"
        if text != hosts.read_text():
            with hosts.open("r+b", buffering=0) as file:
                file.write(text.encode())

    def assign_balancer(self, namespace: str, name: str) -> None:
        status = {"status": {"loadBalancer": {"ingress": [{"hostname": f"{name}.{BALANCERS}"}]}}}
        self.api("PATCH", f"/api/v1/namespaces/{namespace}/services/{name}/status", status)


class Pod:
    def __init__(self, kubelet: Kubelet, seen: dict, address: str) -> None:
        self.kubelet, self.api, self.seen, self.address = kubelet, kubelet.api, seen, address
        meta = seen["metadata"]
        self.name, self.space = meta["name"], f"namespaces/{meta['namespace']}"
        self.path = f"/api/v1/{self.space}/pods/{self.name}"
        self.home, self.log = kubelet.home / meta["uid"], kubelet.home / f"{self.name}.log"
        [self.container] = seen["spec"]["containers"]
        self.process: subprocess.Popen | None = None
        self.hook: subprocess.Popen | None = None
        self.kill_at: float | None = None
        self.restart_at, self.is_ready, self.is_signalled = 0.0, False, False
        self.state, self.last_state, self.reported = {"waiting": {"reason": "ContainerCreating"}}, {}, {}
        self.api("POST", f"{self.path}/binding", {"metadata": {"name": self.name}, "target": {"name": "stand-in"}})

    def sync(self) -> bool:
        """Says whether the pod still exists."""
        if self.process and (code := self.process.poll()) is not None:
            end = {"exitCode": code, "reason": "Error", "message": self.log.read_text()[-2048:]}
            self.state, self.last_state = {"waiting": {"reason": "CrashLoopBackOff"}}, {"terminated": end}
            self.process, self.restart_at = None, time.monotonic() + RESTART_SECONDS
        if "deletionTimestamp" in self.seen["metadata"]:
            if not self.process:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.seen["metadata"]["uid"]}}
                self.api("DELETE", self.path, options)
                return False
            self.terminate(self.process)
        elif not self.process and time.monotonic() >= self.restart_at:
            try:
                self.start()
            except Missing:
                pass
        probes = [self.container["readinessProbe"], self.container["livenessProbe"]]
        self.is_ready = self.process is not None and all(map(self.passes, probes))
        if self.status() != self.reported:
            self.reported = self.status()
            self.api("PATCH", f"{self.path}/status", {"status": self.reported})
        return True

    def status(self) -> dict:
        container = {"name": self.container["name"], "image": self.container["image"], "ready": self.is_ready}
        return {
            "phase": "Running" if self.process or self.last_state else "Pending",
            "podIP": self.address,
            "conditions": [
                {"type": "Ready", "status": str(self.is_ready), "lastTransitionTime": "2000-01-01T00:00:00Z"}
            ],
            "containerStatuses": [{**container, "state": self.state, "lastState": self.last_state}],
        }

    def passes(self, probe: dict) -> bool:
        connection = http.client.HTTPConnection(self.address, probe["httpGet"]["port"], probe["timeoutSeconds"])
        try:
            connection.request("GET", probe["httpGet"]["path"])
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def terminate(self, process: subprocess.Popen) -> None:
        if not self.kill_at:
            self.kill_at = time.monotonic() + self.seen["metadata"]["deletionGracePeriodSeconds"]
            if hook := self.container.get("lifecycle", {}).get("preStop"):
                self.hook = self.run(hook["exec"]["command"], [])
        if time.monotonic() > self.kill_at:
            process.kill()
        elif not self.is_signalled and (not self.hook or self.hook.poll() is not None):
            if self.hook:
                with self.log.open("a") as log:
                    print(f"\npreStop ended with {self.hook.returncode}", file=log)
            self.is_signalled = True
            process.terminate()

    def start(self) -> None:
        binary = self.kubelet.images.get(self.container["image"])
        if not binary:
            self.state = {"waiting": {"reason": "ErrImagePull"}}
            return
        assert self.seen["spec"]["securityContext"]["runAsUser"] == USER
        volumes = {volume["name"]: volume for volume in self.seen["spec"]["volumes"]}
        mounts = [f"{self.provide(volumes[it['name']])}:{it['mountPath']}" for it in self.container["volumeMounts"]]
        variables = self.variables()
        words = self.container["command"] + self.container.get("args", [])
        words = [re.sub(r"\$\((\w+)\)", lambda it: variables.get(it[1], it[0]), word) for word in words]
        self.process = self.run(words, [f"{binary}:/usr/local/bin/millrace", *mounts])
        self.state = {"running": {}}

    def run(self, command: list[str], mounts: list[str]) -> subprocess.Popen:
        where = [self.home / "root", self.seen["spec"]["hostname"], "/work", f"{self.kubelet.home}/hosts:/etc/hosts"]
        with self.log.open("a") as log:
            words = [CONTAIN, *where, *mounts, "--", *command]
            return subprocess.Popen(words, env=self.variables(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def variables(self) -> dict[str, str]:
        fields = {f"metadata.labels['{key}']": value for key, value in self.seen["metadata"]["labels"].items()}
        fields["metadata.name"] = self.name
        given = {it["name"]: fields[it["valueFrom"]["fieldRef"]["fieldPath"]] for it in self.container.get("env", [])}
        return {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(API_PORT), **given}

    def provide(self, volume: dict) -> Path:
        get = self.kubelet.get
        if claim := volume.get("persistentVolumeClaim"):
            uid = get(f"{self.space}/persistentvolumeclaims/{claim['claimName']}")["metadata"]["uid"]
            directory = self.kubelet.home / uid
            (directory / "lost+found").mkdir(parents=True, exist_ok=True)
            os.chown(directory, USER, USER)
            return directory
        if source := volume.get("secret"):
            data = get(f"{self.space}/secrets/{source['secretName']}")["data"]
            files = {name: base64.b64decode(content) for name, content in data.items()}
        else:
            source, account = volume["projected"], self.seen["spec"]["serviceAccountName"]
            _, granted = self.api("POST", f"/api/v1/{self.space}/serviceaccounts/{account}/token", {"spec": {}})
            files = {
                "token": granted["status"]["token"].encode(),
                "ca.crt": get(f"{self.space}/configmaps/kube-root-ca.crt")["data"]["ca.crt"].encode(),
                "namespace": self.seen["metadata"]["namespace"].encode(),
            }
        directory = self.home / volume["name"]
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        for name, content in files.items():
            (directory / name).write_bytes(content)
            (directory / name).chmod(source["defaultMode"])
            os.chown(directory / name, 0, self.seen["spec"]["securityContext"]["fsGroup"])
        return directory
