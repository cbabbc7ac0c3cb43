// Drives the example of docs/http.md with the real SDKs. test_javascript.py runs it beside that example.
import assert from "node:assert/strict";
import { Agent, protocol, tool as agentTool } from "@openai/agents";
import { ScriptedModel, assistantMessage, functionCall } from "@openai/agents/testing";
import { generateText, modelMessageSchema, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";
import { memfold, withAgentsSdk, withAiSdk } from "./example.ts";

const ASK = "Find a ferry.";
const parameters = z.object({ to: z.string() });
const timetable = async ({ to }: { to: string }) => {
  if (to === "Atlantis") throw new Error("No such port");
  return { vessel: "Aurora", stops: to === "everywhere" ? "Mariehamn and then on. ".repeat(3000) : to };
};
const PORTS = ["Tallinn", "Atlantis", "everywhere"];
const context = async (chat: object, budget = 50000) => (await memfold("context", { ...chat, budget })).messages;
const json = (value: unknown) => JSON.parse(JSON.stringify(value));

function languageModel(...steps: any[][]) {
  const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
  const next = () => steps.shift() ?? [{ type: "text", text: "One sails at nine." }];
  return new MockLanguageModelV3({
    doGenerate: async () => {
      const content = next();
      const unified = content.at(-1).type === "tool-call" ? "tool-calls" : "stop";
      return { content, usage, warnings: [], finishReason: { unified } } as any;
    },
  });
}
const call = (id: string, to: string) => ({ type: "tool-call", toolCallId: id, toolName: "timetable", input: JSON.stringify({ to }) });

async function aiSdk() {
  const chat = { scope: "ai", session: "s" };
  const tools = { timetable: tool({ inputSchema: parameters, execute: timetable }) };
  const thought = { type: "reasoning", text: "Let me ponder.", providerMetadata: { openai: { itemId: "rs_1" } } };
  const first = languageModel([thought, call("a", "Tallinn"), call("b", "Atlantis")]);
  await withAiSdk(chat, ASK, first, tools);
  const second = languageModel([thought, call("c", "everywhere")]);
  await withAiSdk(chat, "And elsewhere?", second, tools);
  const before = json(first.doGenerateCalls[1].prompt).slice(-2);
  assert.deepEqual(json(second.doGenerateCalls[0].prompt).filter((each: any) => /tool-/.test(JSON.stringify(each))), before);

  const unanswered = { role: "assistant", content: [{ ...call("d", ""), input: {} }] };
  await memfold("append", { ...chat, messages: [unanswered, { role: "user", content: "Never mind." }] });
  for (const budget of [200, 400, 1000, 4000, 50000]) {
    const messages = z.array(modelMessageSchema).parse(await context(chat, budget));
    await generateText({ model: languageModel(), messages }); // It throws if a call has no result.
  }
}

async function approval() {
  const chat = { scope: "approval", session: "s" };
  const tools = { timetable: tool({ inputSchema: parameters, execute: timetable, needsApproval: true }) };
  await withAiSdk(chat, ASK, languageModel([call("a", "Tallinn")]), tools);
  const parts = (await context(chat)).flatMap((message: any) => message.content);
  const { approvalId } = parts.find((part: any) => part.type === "tool-approval-request");
  const approved = { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true }] };
  await memfold("append", { ...chat, messages: [approved] });
  const result = await generateText({ model: languageModel(), tools, messages: await context(chat) });
  await memfold("append", { ...chat, messages: result.responseMessages });
  const after = JSON.stringify(await context(chat));
  assert.match(after, /"tool-result".*Aurora/);
  assert.doesNotMatch(after, /no result was recorded/);
}

async function agentsSdk() {
  const chat = { scope: "agents", session: "s" };
  const tools = [agentTool({ name: "timetable", description: "", parameters, execute: timetable })];
  const steps = PORTS.flatMap((to) => [
    [{ type: "reasoning", id: `rs_${to}`, content: [] } as any, functionCall("timetable", { to }, { callId: to })],
    [assistantMessage(to === "everywhere" ? "It calls at many ports. ".repeat(2000) : "One sails at nine.", { id: `msg_${to}` })],
  ]);
  const model = new ScriptedModel(steps);
  for (const _ of PORTS) await withAgentsSdk(chat, ASK, new Agent({ name: "clerk", model, tools }));
  const tooling = (step: number) => json(model.calls[step].request.input).filter((item: any) => item.callId);
  assert.equal(tooling(3).length, 4);
  assert.deepEqual(tooling(4), tooling(3));

  const unanswered = functionCall("timetable", {}, { callId: "lost" });
  await memfold("append", { ...chat, messages: [unanswered, { role: "user", content: "Never mind." }] });
  for (const budget of [200, 400, 1000, 4000, 50000]) {
    const items: any[] = z.array(protocol.ModelItem).parse(await context(chat, budget));
    const ids = (type: string) => items.filter((item) => item.type === type).map((item) => item.callId);
    assert.deepEqual(ids("function_call_result"), ids("function_call"));
  }
}

await aiSdk();
await approval();
await agentsSdk();
