import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc finds these, and knows the browser's globals.
      "no-undef": "off",
      eqeqeq: "error",
      "no-eval": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"].map((property) => ({
          property,
          message: "Users' text stays text: use h() and draw().",
        })),
      ],
    },
  },
];
