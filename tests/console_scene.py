"""A workspace with something for every page of the console."""

TERMS, PRICES = "wiki://terms/acme", "erp://prices/steel"
BRIEF = {
    "goal": "Order 40 t of steel for the Hamburg site",
    "next_step": "Get a quote, then place the order",
    "summary": "The frame contract with Acme applies. Delivery is wanted by March.",
    "payload": {"tonnes": 40, "site": "Hamburg"},
    "open_points": ["Is unloading included?"],
    "sources": [
        {"uri": TERMS, "version": "7", "checked": True, "binding": True},
        {"uri": PRICES, "version": "41", "checked": True},
    ],
    "claims": [
        {"id": "price", "kind": "observation", "text": "A tonne costs 610 EUR"}
        | {"sources": [PRICES], "draft": False, "about": "price", "value": 610},
        {"id": "stock", "kind": "assumption", "text": "Acme has 40 t in stock"},
    ],
}
SCOPE = [{"action": "order.place", "object": "supplier/*"}]


class Scene:
    """Publishes by name, over one connection for each agent."""

    def __init__(self, service):
        self.service, self._agents = service, {}

    def agent(self, name):
        if name not in self._agents:
            self._agents[name] = self.service.blocking_agent(name)
        return self._agents[name]

    def close(self):
        for agent in self._agents.values():
            agent.close()

    def send(self, by, type, expect="ok", **fields):
        verdict = self.agent(by).publish({"type": type, **fields})
        assert verdict.code == expect, verdict
        return verdict

    def offer(self, handoff, goal, by="planner", to="buyer", expect="ok", **fields):
        brief = {"goal": goal, "next_step": "Begin"} | fields.pop("brief", {})
        return self.send(by, "offer", expect, handoff=handoff, to=to, brief=brief, **fields)

    def order(self, handoff, args, expect="ok", **fields):
        call = {"key": "order", "action": "order.place", "object": "supplier/acme", "args": args}
        return self.send("buyer", "effect", expect, handoff=handoff, epoch=1, **call, **fields)

    def ask_approval(self, handoff, args, goal="Order bolts"):
        """Returns the request's digest."""
        self.offer(handoff, goal, scope=SCOPE)
        self.send("buyer", "accept", handoff=handoff)
        return self.order(handoff, args, "approval_required").digest

    def approve(self, handoff, digest):
        self.send("controller", "approve", handoff=handoff, key="order", digest=digest)

    def set_up(self):
        self.service.add("planner", "buyer", "analyst", "supervisor")
        self.service.add("controller", roles=["finance"])
        self.service.add("inspector", roles=["auditor"])
        right = SCOPE[0]
        self.send("admin", "grant", grant="plan", to="planner", may="delegate", **right)
        self.send("admin", "grant", grant="buy", to="buyer", approval="finance", **right)
        self._steel()
        self._troubles()

    def _steel(self):
        """With a child that is escalated, a conflict, and an approved effect."""
        held = {"handoff": "steel", "epoch": 1}
        self.offer("steel", "", brief=BRIEF, scope=SCOPE)
        self.send("buyer", "accept", handoff="steel")
        child = {"parent": "steel", "parent_epoch": 1, "escalate_to": ["supervisor"]}
        self.offer("quote", "Get a quote from Acme", "buyer", "analyst", **child)
        self.send("analyst", "accept", handoff="quote")
        self.send("analyst", "fail", handoff="quote", epoch=1, reason="No login", escalate=True)
        self.send("supervisor", "accept", handoff="quote")
        self.send("supervisor", "complete", handoff="quote", epoch=2, result={"total": 24400})
        other = BRIEF | {"payload": {"site": "Hamburg", "tonnes": 400}}
        self.conflict = self.offer("steel", "", expect="handoff_conflict", brief=other, scope=SCOPE)
        args = {"tonnes": 40, "total": 24400}
        self.approve("steel", self.order("steel", args, "approval_required").digest)
        self.effect = self.order("steel", args, relies_on=["price"])
        self.send("buyer", "effect_result", handoff="steel", key="order", status="done")
        self.send("buyer", "complete", **held, result={"order": "PO-1182"})

    def _troubles(self):
        """One of each thing that needs attention."""
        self.offer("rebar", "", brief=BRIEF | {"goal": "Order rebar for the Bremen site"})
        self.send("buyer", "accept", handoff="rebar")
        rival = {"id": "quoted", "kind": "inference", "text": "The last quote implies 655 EUR"}
        rival |= {"about": "price", "value": 655}
        self.send("buyer", "progress", handoff="rebar", epoch=1, note="Asked Acme", claims=[rival])
        self.send("admin", "source", uri=PRICES, version="42")
        self.approve("cement", self.ask_approval("cement", {"tonnes": 8}, "Order cement"))
        self.order("cement", {"tonnes": 8})
        self.send("planner", "cancel", handoff="cement", reason="The buyer went silent")
        self.offer("permit", "File the building permit", to="analyst", escalate_to=["supervisor"])
        self.send("analyst", "decline", handoff="permit", reason="This needs a signature")
        self.digest = self.ask_approval("bolts", {"boxes": 120, "total": 1890.5})
