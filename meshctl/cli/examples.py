"""The examples at the end of each command's help. A group shows its commands' first ones."""

import click

EXAMPLES = {
    "demo": ["demo", "demo --web"],
    "init": ["init", "init --address 10.0.0.1 --name attic"],
    "invite": ["invite desk --label room=2 --out desk.toml", "invite ana --user --out ana.toml"],
    "join": ["join desk.toml --owned", "join ana.toml"],
    "revoke": ["revoke desk"],
    "renew": ["renew"],
    "member label": ["member label desk room=3 disk=ssd"],
    "agent": ["agent --name attic --label disk=ssd", "agent --owned --allow-user guest --cpus 0-3 --mem 8GiB"],
    "agent stop": ["agent stop --data-dir /var/lib/meshctl"],
    "agent unit": ["agent unit --owned", "agent unit --install", "agent unit --install --user-units"],
    "run": [
        "run fit --cpu 2 --mem 4GiB --wait -- python /opt/fit.py",
        "run web --service --port http=8000 -- python3 -m http.server 8000",
    ],
    "apply": ["apply mesh.toml --dry-run", "apply mesh.toml", "apply - < mesh.toml"],
    "stop": ["stop cache"],
    "start": ["start cache"],
    "restart": ["restart cache"],
    "rm": ["rm cache"],
    "wait": ["wait cache --timeout 30s", "wait fit --for done"],
    "export": ["export > mesh.toml"],
    "status": ["status", "status --json"],
    "top": ["top"],
    "web": ["web", "web --allow-changes --listen 127.0.0.1:8080"],
    "logs": ["logs cache", "logs web:1 -f -n 20"],
    "where": ["where cache", "where web --json"],
    "proxy": ["proxy cache --listen 127.0.0.1:6379"],
    "notes": ["notes -f", "notes --program cache -n 20", "notes --kind command --since 12h"],
    "move": ["move cache attic --wait", "move web:1 shed"],
    "pin": ["pin cache attic shed"],
    "unpin": ["unpin cache"],
    "cordon": ["cordon attic"],
    "uncordon": ["uncordon attic"],
    "drain": ["drain attic --wait"],
    "owner busy": ["owner busy --for 2h", "owner busy --member attic"],
    "owner auto": ["owner auto"],
    "sched pause": ["sched pause", "sched pause --for 2h --reason 'changing the switch'"],
    "sched resume": ["sched resume"],
    "sched autoreform": ["sched autoreform on"],
    "sched set": ["sched set hold=30s moves_per_min=6"],
    "sched status": ["sched status"],
    "sched explain": ["sched explain cache"],
    "sched plan": ["sched plan"],
    "group reform": ["group reform train"],
    "state get": ["state get cache ./backup"],
    "state put": ["state put cache ./data", "state put cache ./backup --replace"],
    "recover": ["recover cache  # says what would be lost", "recover cache --from shed --yes"],
    "member forget": ["member forget attic  # says what would be lost", "member forget attic --yes"],
    "member accept": ["member accept attic  # says what would be lost", "member accept attic --yes"],
    "sim": ["sim lab.toml", "sim lab.toml --plot lab.png"],
    "doctor": ["doctor", "doctor --json"],
    "completion": [
        "completion bash > /etc/bash_completion.d/meshctl",
        "completion zsh > /usr/local/share/zsh/site-functions/_meshctl",
        "completion fish > ~/.config/fish/completions/meshctl.fish",
    ],
}


def attach_examples(command: click.Command, words: str) -> None:
    below = [lines[0] for name, lines in EXAMPLES.items() if name.startswith(f"{words} ")]
    # Click does not re-wrap a paragraph that starts with \b.
    command.epilog = "\b\nExamples:" + "".join(f"\n  meshctl {line}" for line in [*EXAMPLES.get(words, []), *below])
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            attach_examples(each, f"{words} {name}")
