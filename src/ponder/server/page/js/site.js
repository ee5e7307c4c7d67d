// What this server serves, and what the person at the page may do with it. The server enforces
// that; the page only leaves out what would be refused.

export class Site {
  constructor({ viewer, agents, caller }) {
    Object.assign(this, { viewer, agents, user: caller.user });
    this.operator = caller.role === "operator";
  }

  serves(agent) {
    return this.agents.some(({ name }) => name === agent);
  }
}
